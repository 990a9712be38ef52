"""The device guard, which PyTorch calls around each node of a backward pass."""

import ctypes
from typing import Any

import torch

_KIND = torch._C._autograd.DeviceType.PrivateUse1
#: ctypes raises the exception that is pending after any call of Python's C API.
_raise_pending = ctypes.pythonapi.PyErr_Occurred
_run_backward = torch.autograd._engine_run_backward
_set_aside: list[BaseException] = []


class Guard(torch._C._acc.DeviceGuard):  # type: ignore[misc]
    def type_(self) -> Any:
        # A destructor calls this while a hook's exception is pending. If it stayed so, PyTorch would abort.
        try:
            _raise_pending()
        except BaseException as error:  # noqa: BLE001
            _set_aside.append(error)
        return _KIND


def run_backward(*args: Any, **kwargs: Any) -> Any:
    """Raises what the guard has set aside, where PyTorch finds that it has no exception to raise."""
    try:
        # PyTorch has a thread only for the devices that it knew at its first backward pass.
        with torch.autograd.set_multithreading_enabled(False):
            return _run_backward(*args, **kwargs)
    except SystemError:
        if not _set_aside:
            raise
        error = _set_aside[0]
        _set_aside.clear()
    raise error
