"""The functions of `torch.special` that are short in others."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dtypes import require
from .table import decompose

#: The polynomial of degree 1, and that of degree k + 1 from x, k and the two before.
_Family = tuple[Callable[[Tensor], Tensor], Callable[[Tensor, int, Tensor, Tensor], Tensor]]
_MAX_DEGREE = 128


def _chebyshev(first: Callable[[Tensor], Tensor]) -> _Family:
    return first, lambda x, k, p, q: 2 * x * q - p


_CHEBYSHEV = {
    "t": _chebyshev(lambda x: x),
    "u": _chebyshev(lambda x: 2 * x),
    "v": _chebyshev(lambda x: 2 * x - 1),
    "w": _chebyshev(lambda x: 2 * x + 1),
}
_FAMILIES: dict[str, _Family] = {
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1),
    ),
}


def _polynomial(family: _Family, is_shifted: bool, x: Tensor | float, n: Tensor | float) -> Tensor:
    dtype, device = torch.result_type(x, n), (x if isinstance(x, Tensor) else n).device  # type: ignore[union-attr]
    x, n = torch.broadcast_tensors(*(torch.as_tensor(own, device=device) for own in (x, n)))
    x, n = 2 * x.float() - 1 if is_shifted else x.float(), n.long()
    highest = int(n.max()) if n.numel() else 0
    require(highest <= _MAX_DEGREE, f"degrees up to {_MAX_DEGREE}")
    before, last = torch.ones_like(x), family[0](x)
    result = (n == 0).float()
    for k in range(1, highest + 1):
        result = last.where(n == k, result)
        before, last = last, family[1](x, k, before, last)
    return result.to(dtype if dtype.is_floating_point else torch.get_default_dtype())


for _kind, _family in _CHEBYSHEV.items():
    _FAMILIES[f"chebyshev_polynomial_{_kind}"] = _FAMILIES[
        f"shifted_chebyshev_polynomial_{_kind}"
    ] = _family
for _name, _family in _FAMILIES.items():
    decompose(f"special_{_name}")(functools.partial(_polynomial, _family, "shifted" in _name))


@decompose("special_ndtri")
def _ndtri(p: Tensor) -> Tensor:
    shares = p.float()
    # `2 p - 1` has lost the digits of a small p, which Newton's steps on the logarithm bring back.
    tail = torch.minimum(shares, 1 - shares)
    x = torch.where(
        tail > 1e-6, (2 * tail - 1).erfinv() * math.sqrt(2), 0.45 - (-2 * tail.log()).sqrt()
    )
    for _ in range(3):
        below = (x / -math.sqrt(2)).erfc() / 2
        x = x - (below / tail).log() * below * (x * x / 2).exp() * math.sqrt(math.tau)
    x = x.masked_fill(tail == 0, -math.inf)
    return x.where(shares < 0.5, -x).to(p.dtype if p.is_floating_point() else x.dtype)


def _whole(a: Tensor, b: Tensor) -> list[Tensor]:
    require(not (a.is_floating_point() or b.is_floating_point()), "integers")
    return [own.abs().to(torch.result_type(a, b)) for own in torch.broadcast_tensors(a, b)]


@decompose("gcd")
def _gcd(a: Tensor, b: Tensor) -> Tensor:
    a, b = _whole(a, b)
    while b.any():
        a, b = a.where(b == 0, b), (a % b).masked_fill(b == 0, 0)
    return a


@decompose("angle")
def _angle(x: Tensor) -> Tensor:
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    return x.where(x.isnan(), (x < 0).to(x.dtype) * math.pi)


@decompose("linspace")
def _linspace(*args: Any, dtype: Any = None, **options: Any) -> Tensor:
    require(
        dtype is None or dtype.is_floating_point, "floats, since a rounding would show in integers"
    )
    return torch._refs.linspace(*args, dtype=dtype, **options)


def _unscaled(scaled: Callable[[Tensor], Tensor], rate: float, x: Tensor) -> Tensor:
    dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
    # In halves, since the result is finite for a while after `exp` is not.
    half = (x.float().abs() * (rate / 2)).exp()
    return (scaled(x.float()) * half * half).to(dtype)


for _names, _scaled, _rate in [
    ("i0 special_modified_bessel_i0", torch.special.i0e, 1),
    ("special_i1 special_modified_bessel_i1", torch.special.i1e, 1),
    ("special_modified_bessel_k0", torch.special.scaled_modified_bessel_k0, -1),
    ("special_modified_bessel_k1", torch.special.scaled_modified_bessel_k1, -1),
]:
    decompose(_names)(functools.partial(_unscaled, _scaled, _rate))
decompose("special_spherical_bessel_j0")(
    lambda x: (x.sin() / x).masked_fill(x == 0, 1).masked_fill(x.isinf(), 0)
)


@decompose("logspace")
def _logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    dtype = options["dtype"] = options.get("dtype") or torch.get_default_dtype()
    require(dtype is torch.float32 and base > 0, "f32, and a base above 0")
    return base ** _linspace(start, end, steps, **options)


@decompose("frexp.Tensor")
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    require(x.is_floating_point(), "floats")
    has_exponent = x.isfinite() & (x != 0)
    guess = x.float().abs().log2().round().where(has_exponent, 0)
    # In halves, since the whole power may not be a float.
    scaled = x.float() * 2 ** -(guess / 2).floor() * 2 ** -(guess / 2).ceil()
    is_large = has_exponent & (scaled.abs() >= 1)
    return scaled.where(~is_large, scaled / 2).to(x.dtype), (guess + is_large).int()


decompose("exp2")(lambda x: 2.0**x)
