"""One call from prompts to answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .model import DEFAULT_BATCH, Model, Path
from .tokenizer import Tokenizer, is_text


def generate(
    model: Model | Path,
    prompt: Any,
    /,
    *,
    max_tokens: int = 256,
    raw: bool = False,
    tools: Any = None,
    template_args: Mapping[str, Any] | None = None,
    stream: Callable[[Any], object] | None = None,
    **settings: Any,
) -> Any:
    """Answers a text, or a list of `{"role", "content"}` turns, with text; or token ids with ids.

    A list of such prompts runs as a batch, and gives a list. The settings, such as `temperature`,
    `seed` and `stop`, are those of `Session.submit`. `stream` gets each piece of text, or each id,
    as it comes: those of a batch one answer after another.
    """
    model = model if isinstance(model, Model) else Model(model)
    is_batch = not is_text(prompt) and len(prompt) > 0 and isinstance(prompt[0], Sequence)
    prompts = list(prompt) if is_batch else [prompt]
    tokenizer = Tokenizer(model._handle)
    encoded = [tokenizer._encode_prompt(own, raw, tools, template_args) for own in prompts]
    needed = max(len(own.ids) for own in encoded) + max(max_tokens, 1)
    session = model._kept_session(min(len(prompts), model._batch or DEFAULT_BATCH), needed)
    requests, answers = [], []
    try:
        for place, own in enumerate(encoded):
            requests.append(session.submit(own, max_tokens=max_tokens, place=place, **settings))
        for request, has_text in zip(requests, map(is_text, prompts), strict=True):
            pieces: list[Any] = []
            for token in request:
                pieces.append(token.text if has_text else token.id)
                if stream is not None and pieces[-1] != "":
                    stream(pieces[-1])
            answers.append("".join(pieces) if has_text else pieces)
    finally:
        # A traceback would keep them, and with them their places in the session.
        for request in requests:
            request.cancel()
    return answers if is_batch else answers[0]
