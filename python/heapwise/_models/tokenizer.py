"""Between text and tokens."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _native

Turns: TypeAlias = Sequence[Mapping[str, Any]]


class Encoded(NamedTuple):
    """A prompt's tokens, and whether the answer's text runs on from theirs."""

    ids: list[int]
    continues_text: bool


def is_text(prompt: Any) -> bool:
    """Whether a prompt is a text or turns, and not ids."""
    return isinstance(prompt, str) or (len(prompt) > 0 and isinstance(prompt[0], Mapping))


class Tokenizer:
    """A model's tokenizer and chat template."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model

    def encode(self, text: str, /) -> list[int]:
        """The tokens of plain text, with any that the model expects around it."""
        return self._model.encode(text)

    def decode(self, ids: Iterable[int], /) -> str:
        """The text of these tokens, without the special ones."""
        return self._model.decode(list(ids))

    def render_chat(self, turns: Turns, /, **variables: Any) -> str:
        """The text of a conversation, up to where the answer starts.

        The template gets `variables`, such as `tools` or `enable_thinking`.
        """
        text = self._render(turns, variables)
        if text is None:
            raise ValueError("the model has no chat template")
        return text

    def encode_chat(self, turns: Turns, /, **variables: Any) -> list[int]:
        """The tokens of that text."""
        return self._model.encode_chat(self.render_chat(turns, **variables))

    def _render(self, turns: Turns, variables: Mapping[str, Any]) -> str | None:
        return self._model.render(json.dumps([list(turns), variables], default=dict))

    def _encode_prompt(
        self, prompt: Any, raw: bool, tools: Any, template_args: Mapping[str, Any] | None
    ) -> Encoded:
        if isinstance(prompt, Encoded):
            return prompt
        variables = {**(template_args or {}), **({} if tools is None else {"tools": list(tools)})}
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if is_text(prompt) and not raw and (text := self._render(turns, variables)) is not None:
            return Encoded(self._model.encode_chat(text), continues_text=False)
        if variables:
            raise TypeError("`tools` and `template_args` need text, and a chat template")
        if not is_text(prompt):
            return Encoded(list(prompt), continues_text=True)
        if not isinstance(prompt, str):
            raise TypeError("with `raw`, or no chat template, the prompt must be one text")
        return Encoded(self.encode(prompt), continues_text=True)
