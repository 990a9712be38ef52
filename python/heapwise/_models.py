"""Language models."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

from . import _native
from ._devices import DeviceLike
from ._devices import device as open_device
from ._dtypes import DType, native

_Path: TypeAlias = str | PathLike[str]
_Turns: TypeAlias = Sequence[Mapping[str, Any]]


class Model:
    """A language model on a device: a folder, a GGUF file, or a name on the Hugging Face hub.

    It leaves free memory for a KV cache of `context` tokens, and keeps that cache and its compiled
    programs from one `generate` to the next. `dtype` is that of the activations.
    """

    def __init__(
        self,
        name: _Path,
        /,
        *,
        device: DeviceLike = None,
        context: int = 4096,
        dtype: DType | None = None,
    ) -> None:
        self._handle = _native.Model(
            name, open_device(device), context, None if dtype is None else native(dtype)
        )


def _encode(model: _native.Model, prompt: str | _Turns, raw: bool) -> tuple[list[int], list[int]]:
    """The prompt's tokens, and those of them that the answer's text runs on from."""
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if not raw and (tokens := model.encode_chat(json.dumps(turns, default=dict))) is not None:
        return tokens, []
    if not isinstance(prompt, str):
        raise TypeError("with `raw`, or no chat template, the prompt must be one text")
    tokens = model.encode(prompt)
    return tokens, tokens


def generate(
    model: Model | _Path,
    prompt: Any,
    /,
    *,
    max_tokens: int = 256,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    presence_penalty: float | None = None,
    frequency_penalty: float | None = None,
    ignore_model_sampling: bool = False,
    seed: int | None = None,
    raw: bool = False,
    ignore_eos: bool = False,
    stream: Callable[[Any], object] | None = None,
) -> Any:
    """Answers a text, or a list of `{"role", "content"}` turns, with text; or token ids with ids.

    Text takes the model's chat template unless it is `raw`, and the template sees every field of a
    turn, such as `tool_calls`. Sampling follows the model's own settings where none is given,
    unless `ignore_model_sampling`. `stream` gets each piece of text, or each id, as it comes.
    """
    own = (model if isinstance(model, Model) else Model(model))._handle
    is_text = isinstance(prompt, str) or (len(prompt) > 0 and isinstance(prompt[0], Mapping))
    tokens, text_after = _encode(own, prompt, raw) if is_text else (list(prompt), None)
    pieces: list[Any] = []

    def each(token: int | None, text: str) -> None:
        piece = (text or None) if is_text else token
        if piece is not None:
            pieces.append(piece)
            if stream is not None:
                stream(piece)

    request = {
        "max_tokens": max_tokens,
        "ignore_eos": ignore_eos,
        "ignore_model_sampling": ignore_model_sampling,
        "sampling": {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "presence_penalty": presence_penalty,
            "frequency_penalty": frequency_penalty,
            "seed": secrets.randbits(64) if seed is None else seed,
        },
    }
    own.generate(tokens, request, text_after, each)
    return "".join(pieces) if is_text else pieces
