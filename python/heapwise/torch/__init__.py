"""The device "heapwise" for PyTorch, and the backend of that name for `torch.compile`.

Importing this module registers both. See `docs/pytorch.md`.
"""

import torch

from . import (
    _attention,
    _autocast,
    _batches,
    _dispatch,
    _distributed,
    _fallback,
    _foreach,
    _guard,
    _losses,
    _module,
    _optimisers,
    _overrides,
    _resize,
    _state,
    _storage,
)
from ._compile import backend
from ._fallback import FallbackWarning
from ._module import set_device

__all__ = ["FallbackWarning", "allow_fallbacks", "backend", "fallbacks", "set_device"]


def fallbacks() -> dict[str, int]:
    """How many calls of each op have run on the host."""
    return dict(_fallback.counts)


def allow_fallbacks(is_allowed: bool) -> None:
    """If they are not allowed, an op that would run on the host raises `NotImplementedError`."""
    _fallback.is_allowed = is_allowed


def _register() -> list[torch.library.Library]:
    if torch.__version__ < "2.11":
        raise ImportError(f"heapwise.torch needs PyTorch 2.11 or later, not {torch.__version__}")
    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise ImportError(f"PyTorch has room for one outside device, and {taken} has taken it")
    setup = torch.utils.backend_registration._setup_privateuseone_for_python_backend
    setup(_state.NAME, _module, device_guard=_guard.Guard())
    aten, ours, c10d, everything = libraries = [
        torch.library.Library(name, "IMPL") for name in ["aten", "heapwise", "c10d", "_"]
    ]
    own = _storage.KERNELS | _optimisers.KERNELS | _foreach.KERNELS
    for op, kernel in (_dispatch.kernels(own) | _storage.VIEWS).items():
        (aten if op.namespace == "aten" else ours).impl(op, kernel, "PrivateUse1")
    everything.fallback(_dispatch.fall_back, "PrivateUse1")
    attention = _dispatch.as_kernel(_attention.scaled_dot_product_attention)
    for key in ["PrivateUse1", "AutogradPrivateUse1"]:
        aten.impl("scaled_dot_product_attention", attention, key)
        aten.impl("cross_entropy_loss", _dispatch.as_kernel(_losses.cross_entropy_loss), key)
    _batches.register()
    _overrides.register(aten)
    _resize.register()
    _autocast.register(aten, everything)
    if torch.distributed.is_available():
        _distributed.register(c10d)
    torch._dynamo.register_backend(backend, _state.NAME)
    return libraries


# A library takes its kernels back when it is dropped.
_libraries = _register()
