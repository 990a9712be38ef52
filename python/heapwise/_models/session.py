"""Requests that share the steps of one model."""

import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .. import _native
from .tokenizer import Tokenizer

_T = TypeVar("_T")
_Mask: TypeAlias = Callable[[list[int]], Any]


@dataclass(frozen=True)
class NewToken:
    """One token of an answer, with the text that it settles."""

    id: int
    logprob: float
    top_logprobs: list[tuple[int, float]]
    text: str


@dataclass(frozen=True)
class Completion:
    """A whole answer.

    `tokens` include an end token or those of a stop string, and `text` does not. It is `None` with
    no tokenizer. A logprob is under the model, with no bias, penalty or temperature. `finish_reason`
    is "eos", "max_tokens", "context", "stop" or "cancelled". `cached_tokens` of the `prompt_tokens`
    were found in the cache.
    """

    tokens: list[int]
    text: str | None
    logprobs: list[float]
    top_logprobs: list[list[tuple[int, float]]]
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int


class Request:
    """A request in a session. Any thread may wait for it or cancel it. Dropping it cancels it."""

    def __init__(self, handle: _native.Request, raised: list[BaseException]) -> None:
        self._handle, self._raised = handle, raised

    def _wait(self, call: Callable[..., _T], *arguments: int) -> _T:
        try:
            return call(*arguments)
        except ValueError:
            if not self._raised:
                raise
        raise self._raised[0]

    def __iter__(self) -> Iterator[NewToken]:
        """Its tokens from the first, each as it comes."""
        for index in itertools.count():
            if (token := self.token(index)) is None:
                return
            yield token

    def token(self, index: int, /) -> NewToken | None:
        """Steps the session until the answer has a token at this index, or has ended with none."""
        fields = self._wait(self._handle.token, index)
        return None if fields is None else NewToken(*fields)

    def ready(self, index: int, /) -> bool:
        """Whether `token` would return with no step."""
        return self._handle.is_ready(index)

    def done(self) -> bool:
        """Whether it has ended, for any reason."""
        return self._handle.is_ready(None)

    def result(self) -> Completion:
        """Steps the session until the answer has ended, and gives it."""
        return Completion(**self._wait(self._handle.result))

    def cancel(self) -> None:
        """Ends it with the tokens that it has, unless it has ended."""
        self._handle.cancel()


def _flags(given: Any, vocab_size: int) -> bytes:
    allowed = np.asarray(list(given) if isinstance(given, set | frozenset) else given)
    if allowed.dtype == np.bool_ and allowed.shape == (vocab_size,):
        return allowed.tobytes()
    is_ids = allowed.dtype.kind in "iu" and np.all((allowed >= 0) & (allowed < vocab_size))
    if allowed.size and not is_ids:
        raise ValueError(f"a mask gives ids below {vocab_size}, a bool for each, or None")
    flags = np.zeros(vocab_size, np.bool_)
    flags[allowed.astype(np.intp)] = True
    return flags.tobytes()


def _hook(mask: _Mask, vocab_size: int, raised: list[BaseException]) -> _Mask:
    def hook(tokens: list[int]) -> bytes | None:
        try:
            return None if (given := mask(tokens)) is None else _flags(given, vocab_size)
        except BaseException as error:
            raised.append(error)
            raise

    return hook


class Session:
    """Continuous batching over a paged KV cache, from `Model.session`.

    Requests from any thread join and leave between steps, and share their common prefixes. It has no
    thread of its own: whoever waits for a request runs the steps for all of them.
    """

    def __init__(self, handle: _native.Session, model: _native.Model, vocab_size: int) -> None:
        self._handle, self._model, self._vocab_size = handle, model, vocab_size

    def submit(
        self,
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
        place: int = 0,
        ignore_eos: bool = False,
        stop: str | Sequence[str] | None = None,
        logit_bias: Mapping[int, float] | None = None,
        mask: _Mask | None = None,
        top_logprobs: int = 0,
        raw: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_args: Mapping[str, Any] | None = None,
        reuse_cache: bool = True,
    ) -> Request:
        """Queues a text, a list of `{"role", "content"}` turns, or token ids, and returns at once.

        Text takes the chat template, with `tools` and `template_args`, unless it is `raw`. Sampling
        follows the model's own settings where none is given, unless `ignore_model_sampling`. Requests
        with one `seed` draw independently if their `place` differs. `mask` gets the new tokens so far,
        and gives the ids that may come next, or a bool for each id, or `None` for all.
        """
        tokenizer = Tokenizer(self._model)
        tokens, continues_text = tokenizer._encode_prompt(prompt, raw, tools, template_args)
        if stop:
            self._model.check_tokenizer()
        raised: list[BaseException] = []
        settings = {
            "max_tokens": max_tokens,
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
            "ignore_model_sampling": ignore_model_sampling,
            "ignore_eos": ignore_eos,
            "place": place,
            "stop": [stop] if isinstance(stop, str) else list(stop or ()),
            "continues_text": continues_text,
            "logit_bias": list((logit_bias or {}).items()),
            "mask": None if mask is None else _hook(mask, self._vocab_size, raised),
            "top_logprobs": top_logprobs,
            "reuse_cache": reuse_cache,
        }
        return Request(self._handle.submit(tokens, settings), raised)

    def step(self) -> bool:
        """Runs one pass of the model, and says whether any request is still open."""
        return self._handle.step()

    def stats(self) -> dict[str, int]:
        """Counts of its requests, its blocks of 32 tokens, and the tokens that it has run."""
        return self._handle.stats()
