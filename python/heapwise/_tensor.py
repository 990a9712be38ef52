"""The tensor and its operators."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dlpack, _dtypes, _handles, _indexing, _native, _printing, _temporaries
from ._devices import Device, DeviceLike
from ._devices import device as open_device
from ._dtypes import FLOAT, NUMBERS, DType
from ._lengths import Length, completed, shape_of
from ._native import unpromoted

API_VERSION = "2024.12"
Operand: TypeAlias = "Tensor | float | NDArray[Any] | list[Any] | tuple[Any, ...]"

# The ops that take only floats, for which integers become float32.
_OF_FLOATS = frozenset(
    ["atan2", "copysign", "divide", "hypot", "igamma", "igammac", "logaddexp", "nextafter", "zeta"]
)

# NumPy's functions that stand behind its operators, and our names for them.
_ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "matmul"]
_COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
_OPERATORS = {name: name for name in _ARITHMETIC + _COMPARISONS}
_OPERATORS |= {f"bitwise_{name}": f"bitwise_{name}" for name in ["and", "or", "xor"]}
_OPERATORS |= {name: f"bitwise_{name}" for name in ["left_shift", "right_shift"]} | {"power": "pow"}

ARRAYS = (np.ndarray, list, tuple)


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    only_floats, new = name in _OF_FLOATS, object.__new__

    # Eager code spends its time here, so the usual operands take one native call.
    def method(self: Tensor, other: Operand) -> Tensor:
        given = other._handle if type(other) is Tensor else other
        if reflected:
            result = unpromoted(name, given, self._handle, only_floats)
        else:
            result = unpromoted(name, self._handle, given, only_floats)
        if result is not None:
            tensor = new(Tensor)
            tensor._handle = result
            return tensor
        if not isinstance(other, (Tensor, *NUMBERS, np.generic, *ARRAYS)):
            return NotImplemented
        return _promoted(name, other, self) if reflected else _promoted(name, self, other)

    return method


def _in_place(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self._become(binary(name, self, other))


class Tensor:
    """An array on one device. It is a value: a write to it shows in no other tensor."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _native.Tensor, /) -> None:
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        """While a function is traced, the length of a dynamic axis is a `Length`."""
        return shape_of(self._handle)

    @property
    def dtype(self) -> DType:
        return _dtypes.of_native(self._handle.kind)

    @property
    def device(self) -> Device:
        return self._handle.device

    @property
    def ndim(self) -> int:
        return self._handle.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        if self.ndim != 2:
            raise ValueError(f"`T` needs 2 axes, not {self.ndim}; use `mT` or `permute_dims`")
        return self.mT

    @property
    def mT(self) -> Tensor:
        return Tensor(self._handle.permute_dims([*range(self.ndim - 2), -1, -2]))

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """The same values on another device."""
        if stream is not None:
            raise ValueError("`to_device` takes no stream")
        return Tensor(self._handle.to_device(open_device(device)))

    def tolist(self) -> Any:
        """The elements as nested lists, or as a number if there are no axes."""
        return self.__array__().tolist()

    def item(self) -> Any:
        """Its one element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"a tensor of shape {self.shape} is not one number")
        return self.__array__().item()

    def reshape(self, *shape: Any) -> Tensor:
        """As `heapwise.reshape`. It takes a shape, or the lengths themselves."""
        is_packed = len(shape) == 1 and isinstance(shape[0], Sequence)
        return Tensor(
            self._handle.reshape(completed(shape[0] if is_packed else shape, self._handle))
        )

    def _as(self, dtype: DType) -> _native.Tensor:
        return _handles.converted(self._handle, dtype)

    def _become(self, result: Tensor) -> Tensor:
        if result.dtype is not self.dtype:
            raise TypeError(f"an op in place cannot turn {self.dtype} into {result.dtype}")
        if result.shape != self.shape:
            raise ValueError(
                f"an op in place cannot turn the shape {self.shape} into {result.shape}"
            )
        self._handle.replace(result._handle)
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            return np.asarray(np.from_dlpack(self, device="cpu", copy=False), dtype, copy=False)
        return np.asarray(_handles.download(self._handle), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array + tensor` is a tensor. NumPy's other functions get a copy on the host."""
        name = _OPERATORS.get(ufunc.__name__) if method == "__call__" and not options else None
        if name is not None and not isinstance(inputs[0], Tensor):
            return self.__rmatmul__(inputs[0]) if name == "matmul" else binary(name, *inputs)
        targets = [*options.get("out", ()), *(inputs[:1] if method == "at" else ())]
        if any(isinstance(target, Tensor) for target in targets):
            return NotImplemented

        def on_host(x: Any) -> Any:
            return x.__array__() if isinstance(x, Tensor) else x

        options = {key: on_host(value) for key, value in options.items()}
        return getattr(ufunc, method)(*map(on_host, inputs), **options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", API_VERSION):
            raise ValueError(
                f"heapwise follows the standard up to {API_VERSION}, not {api_version}"
            )
        return sys.modules["heapwise"]

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _dlpack.export(self._handle, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.place_of(self.device)

    def __getitem__(self, key: Any, /) -> Tensor:
        return Tensor(_indexing.read(self._handle, _parts(key)))

    def __setitem__(self, key: Any, value: Operand, /) -> None:
        _temporaries.refuse(self, _temporaries.AS_SUBSCRIPT)
        _indexing.write(self._handle, _parts(key), _assigned(self, value))

    def __copy__(self) -> Tensor:
        return Tensor(self._handle.alias())

    def __deepcopy__(self, memo: object) -> Tensor:
        return copied(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.device, self.dtype, self.shape, bytes(self._handle.to_bytes()))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if not _dtypes.isdtype(self.dtype, "integral"):
            raise TypeError(f"an index must be an integer, not {self.dtype}")
        return int(self)

    def __repr__(self) -> str:
        try:
            values = _printing.text_of(self._handle, prefix="Tensor(")
        except (ValueError, IndexError, RuntimeError):
            values = f"shape={self.shape}"
        return f"Tensor({values}, dtype={self.dtype.name}, device={self.device.id!r})"

    def __format__(self, specification: str) -> str:
        """A specification such as `.3f` formats a tensor of one number."""
        return format(self.item(), specification) if specification else str(self)

    def __neg__(self) -> Tensor:
        return unary("negative", self)

    def __pos__(self) -> Tensor:
        return self.__copy__()

    def __abs__(self) -> Tensor:
        return unary("abs", self)

    def __invert__(self) -> Tensor:
        return unary("bitwise_invert", self)

    def __matmul__(self, given: Operand, /) -> Tensor:
        other = checked(plain(given, self))
        dtype = _dtypes.promote(self.dtype, other.dtype)
        # A weight of 16 bits is converted inside the kernel.
        keeps = other.dtype._kind == FLOAT and dtype is _dtypes.float32
        return Tensor(self._as(dtype).matmul(other._handle if keeps else other._as(dtype)))

    def __rmatmul__(self, other: Operand, /) -> Tensor:
        return checked(plain(other, self)) @ self

    def __imatmul__(self, other: Operand, /) -> Tensor:  # noqa: PYI034
        return self._become(self @ other)

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __iadd__ = _in_place("add")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __isub__ = _in_place("subtract")
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __imul__ = _in_place("multiply")
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __itruediv__ = _in_place("divide")
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", reflected=True)
    __ifloordiv__ = _in_place("floor_divide")
    __mod__ = _operator("remainder")
    __rmod__ = _operator("remainder", reflected=True)
    __imod__ = _in_place("remainder")
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", reflected=True)
    __ipow__ = _in_place("pow")
    __and__ = _operator("bitwise_and")
    __rand__ = _operator("bitwise_and", reflected=True)
    __iand__ = _in_place("bitwise_and")
    __or__ = _operator("bitwise_or")
    __ror__ = _operator("bitwise_or", reflected=True)
    __ior__ = _in_place("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __rxor__ = _operator("bitwise_xor", reflected=True)
    __ixor__ = _in_place("bitwise_xor")
    __lshift__ = _operator("bitwise_left_shift")
    __rlshift__ = _operator("bitwise_left_shift", reflected=True)
    __ilshift__ = _in_place("bitwise_left_shift")
    __rshift__ = _operator("bitwise_right_shift")
    __rrshift__ = _operator("bitwise_right_shift", reflected=True)
    __irshift__ = _in_place("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]


def _unpickle(device: Device, dtype: DType, shape: tuple[int, ...], contents: bytes) -> Tensor:
    return Tensor(_native.Tensor.from_bytes(device, dtype._native, shape, contents))


def checked(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"a tensor is needed, not {type(x).__name__}; make one with `asarray`")
    return x


def handle(x: Tensor) -> _native.Tensor:
    return checked(x)._handle


def copied(x: Tensor) -> Tensor:
    """The same values in new memory, which no other library sees."""
    return Tensor(_handles.copied(handle(x)))


def from_host(obj: Any, dtype: DType | None, device: Device) -> Tensor:
    """Uploads an array, or numbers in nested lists."""
    return Tensor(_handles.upload(obj, dtype, device))


def _parts(key: Any) -> list[Any]:
    listed = key if isinstance(key, tuple) else [key]
    return [part._handle if isinstance(part, Tensor) else part for part in listed]


def _assigned(x: Tensor, value: Operand) -> _native.Tensor | float:
    """What is written to `x`, in its dtype."""
    own = from_host(value, x.dtype, x.device) if isinstance(value, ARRAYS) else plain(value, x)
    if isinstance(own, Tensor) or x.dtype._kind == FLOAT:
        return side(own, x.dtype)
    if x.dtype is _dtypes.bool:
        return bool(own)
    return int(own) if isinstance(own, float) else own


def floating(dtype: DType) -> DType:
    return dtype if dtype._kind == FLOAT else _dtypes.float32


def unary(name: str, x: Tensor) -> Tensor:
    return Tensor(_native.elementwise(name, handle(x)))


def of_float(name: str, x: Tensor) -> Tensor:
    dtype = floating(checked(x).dtype)
    return Tensor(_native.elementwise(name, x._as(dtype)))


def plain(x: Operand, beside: object) -> Tensor | float:
    """Turns a scalar of NumPy's into Python's, and an array into a tensor on another's device."""
    if isinstance(x, (Tensor, int, float, Length)):
        return x
    if isinstance(x, ARRAYS) and isinstance(beside, Tensor):
        return from_host(x, None, beside.device)
    number = x.item() if isinstance(x, np.generic) else x
    return number if isinstance(number, (int, float)) else checked(number)


def side(x: Tensor | float, dtype: DType) -> _native.Tensor | float:
    """An operand as the engine takes it."""
    if isinstance(x, Tensor):
        return x._as(dtype)
    return float(x) if dtype._kind == FLOAT and not isinstance(x, Length) else x


def binary(name: str, first: Operand, second: Operand) -> Tensor:
    x1 = first._handle if type(first) is Tensor else first
    x2 = second._handle if type(second) is Tensor else second
    result = unpromoted(name, x1, x2, name in _OF_FLOATS)
    return _promoted(name, first, second) if result is None else Tensor(result)


def _promoted(name: str, first: Operand, second: Operand) -> Tensor:
    x1, x2 = plain(first, second), plain(second, first)
    if not (isinstance(x1, Tensor) or isinstance(x2, Tensor)):
        raise TypeError(f"{name} needs at least one tensor")
    dtype = _dtypes.result_type(x1, x2)
    dtype = floating(dtype) if name in _OF_FLOATS else dtype
    return Tensor(_native.elementwise(name, side(x1, dtype), side(x2, dtype)))
