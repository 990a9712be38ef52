"""Runs ONNX models, with the names of onnxruntime. `heapwise.onnx.backend` needs the package `onnx`."""

from importlib import import_module
from types import ModuleType

from ._session import InferenceSession, ModelMetadata, NodeArg

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]


def __getattr__(name: str) -> ModuleType:
    if name == "backend":
        return import_module(".backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
