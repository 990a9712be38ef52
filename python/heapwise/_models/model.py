"""A loaded model."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TypeAlias

from .. import _native
from .._devices import DeviceLike
from .._devices import device as open_device
from .._dtypes import DType, native
from .._tensor import Tensor
from .session import Session
from .tokenizer import Tokenizer

Path: TypeAlias = str | PathLike[str]

DEFAULT_BATCH = 16


@dataclass(frozen=True)
class ModelConfig:
    """A model's shape."""

    architecture: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    max_context: int
    sliding_window: int | None
    eos_tokens: list[int]


class Model:
    """A language model on a device: a folder, a GGUF file, or a name on the Hugging Face hub.

    With a list of devices, such as `["cuda:0", "cuda:1"]` or `"vulkan,cpu"`, it splits the layers
    among them. `quantize`, which is "q8_0" or "q4_0", packs float weights as they load. `dtype` is
    that of the activations. It leaves free memory for a KV cache of `context` tokens for each of a
    `batch` of requests, or of `cache_tokens` for them all. `quantize_cache` holds that in 8 bits.
    """

    def __init__(
        self,
        name: Path,
        /,
        *,
        device: DeviceLike | Sequence[DeviceLike] = None,
        context: int = 4096,
        dtype: DType | None = None,
        quantize: DType | str | None = None,
        quantize_cache: bool = False,
        batch: int | None = None,
        cache_tokens: int | None = None,
    ) -> None:
        names = device.split(",") if isinstance(device, str) else device
        devices = [open_device(own) for own in (names if isinstance(names, Sequence) else [names])]
        self._handle = _native.Model(
            name,
            devices,
            _sizes(context, 1 if batch is None else batch, cache_tokens),
            None if dtype is None else native(dtype),
            native(quantize) if isinstance(quantize, DType) else quantize,
            quantize_cache,
        )
        self.config = ModelConfig(**json.loads(self._handle.config()))
        self._context = min(context, self.config.max_context)
        self._batch, self._cache_tokens = batch, cache_tokens
        # What `generate` used last, with its batch and context.
        self._kept: tuple[Session, int, int] | None = None

    @property
    def tokenizer(self) -> Tokenizer:
        """Its tokenizer and chat template."""
        self._handle.check_tokenizer()
        return Tokenizer(self._handle)

    def logits(self, ids: Iterable[int], /) -> Tensor:
        """The logits of what follows each token, as float32 `[tokens, vocabulary]`."""
        return Tensor(self._handle.outputs(list(ids), None))

    def hidden_states(self, ids: Iterable[int], /, *, layer: int = -1) -> Tensor:
        """Float32 `[tokens, hidden]`, as `hidden_states[layer]` of transformers.

        So 0 gives the embeddings, and -1 the last layer's states after the final norm.
        """
        return Tensor(self._handle.outputs(list(ids), range(self.config.layers + 1)[layer]))

    def expert_cache(self) -> dict[str, int]:
        """The `bytes`, `hits` and `misses` of the device's cache of experts that do not fit it.

        An expert counts once in each pass that uses it. All are 0 if there is no such cache.
        """
        return dict(zip(("bytes", "hits", "misses"), self._handle.expert_cache(), strict=True))

    def session(
        self,
        *,
        batch: int | None = None,
        context: int | None = None,
        cache_tokens: int | None = None,
        prefill_chunk: int | None = None,
        max_queue: int | None = None,
    ) -> Session:
        """Starts a session with a KV cache of its own, in which `batch` requests run at once.

        The sizes default to the model's, and the batch else to 16. With no `cache_tokens`, each
        request has room for its whole context, as far as the free memory goes. Prompts run in chunks
        of `prefill_chunk` tokens, or 512, and up to `max_queue` requests wait, or 16,384.
        """
        sizes = _sizes(
            self._context if context is None else context,
            (self._batch or DEFAULT_BATCH) if batch is None else batch,
            self._cache_tokens if cache_tokens is None else cache_tokens,
            prefill_chunk,
            max_queue,
        )
        return self._session(sizes, warm_up=True)

    def _session(self, sizes: dict[str, int | None], warm_up: bool) -> Session:
        return Session(self._handle.session(sizes, warm_up), self._handle, self.config.vocab_size)

    def _kept_session(self, batch: int, needed: int) -> Session:
        """The last session if it serves, and else one with a context that later calls may need."""
        most = self.config.max_context
        needed, kept = max(2, min(needed, most)), self._kept
        if kept is not None and kept[1] == batch and kept[2] >= needed:
            return kept[0]
        # A caller whose needs keep changing would pay for a warm-up each time.
        warm_up = kept is None
        # Dropping the old one frees its KV cache for the next.
        self._kept = kept = None
        context = self._context if batch == 1 and needed <= self._context else _doubled(needed)
        context = min(context, most)
        try:
            session = self._session(_sizes(context, batch, None, None, 1 << 31), warm_up)
        except MemoryError:
            if context == needed:
                raise
            context = needed
            session = self._session(_sizes(context, batch, None, None, 1 << 31), False)
        self._kept = (session, batch, context)
        return session


def _doubled(length: int) -> int:
    return 1 << (length - 1).bit_length()


def _sizes(
    context: int,
    batch: int,
    cache_tokens: int | None,
    prefill_chunk: int | None = None,
    max_queue: int | None = None,
) -> dict[str, int | None]:
    counts = {"batch": batch, "cache_tokens": cache_tokens, "prefill_chunk": prefill_chunk}
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"`{name}` must be at least 1, not {count}")
    return {**counts, "context": context, "max_queue": max_queue}
