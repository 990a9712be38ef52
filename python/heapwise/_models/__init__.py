"""Language models."""

from .generate import generate
from .model import Model, ModelConfig
from .session import Completion, NewToken, Request, Session
from .tokenizer import Tokenizer

__all__ = [
    "Completion",
    "Model",
    "ModelConfig",
    "NewToken",
    "Request",
    "Session",
    "Tokenizer",
    "generate",
]
