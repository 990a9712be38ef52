#!/usr/bin/env python3
"""Serves the OpenAI chat API on loopback, from one session. Needs heapwise and Flask.

Each connection has a thread, and whichever waits for a token runs the steps for all.
"""

import argparse
import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

import flask
import heapwise as hw
from werkzeug.serving import make_server

SETTINGS = [
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "seed",
    "stop",
    "tools",
]
REASONS = {"max_tokens": "length", "context": "length"}


def submit(session: hw.Session, body: dict[str, Any]) -> hw.Request:
    if body.get("n") not in (None, 1) or body.get("logprobs") or body.get("response_format"):
        raise ValueError("this example has no `n`, `logprobs` or `response_format`")
    turns = body.get("messages")
    if not isinstance(turns, list) or not turns or not all(isinstance(t, dict) for t in turns):
        raise ValueError("`messages` must be a list of turns")
    return session.submit(
        turns,
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens") or 1 << 30,
        logit_bias={int(token): bias for token, bias in dict(body.get("logit_bias") or {}).items()},
        template_args=body.get("chat_template_kwargs"),
        **{name: body[name] for name in SETTINGS if body.get(name) is not None},
    )


def ending(result: hw.Completion, part: dict[str, Any]) -> dict[str, Any]:
    usage = {
        "prompt_tokens": result.prompt_tokens,
        "completion_tokens": len(result.tokens),
        "total_tokens": result.prompt_tokens + len(result.tokens),
        "prompt_tokens_details": {"cached_tokens": result.cached_tokens},
    }
    reason = REASONS.get(result.finish_reason, "stop")
    return {"choices": [{"index": 0, "finish_reason": reason, **part}], "usage": usage}


def events(request: hw.Request, head: dict[str, Any]) -> Iterator[str]:
    def event(fields: dict[str, Any]) -> str:
        return f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **fields})}\n\n"

    try:
        yield event({"choices": [{"index": 0, "delta": {"role": "assistant"}}]})
        for token in request:
            yield event({"choices": [{"index": 0, "delta": {"content": token.text}}]})
        yield event(ending(request.result(), {"delta": {}}))
        yield "data: [DONE]\n\n"
    finally:
        # The client may have gone.
        request.cancel()


def application(session: hw.Session, name: str) -> Any:
    app = flask.Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=16 << 20, TRUSTED_HOSTS=["127.0.0.1", "localhost"])

    def complete() -> Any:
        try:
            request = submit(session, dict(flask.request.get_json()))
        except (ValueError, TypeError, OverflowError, hw.QueueFullError) as error:
            status = 429 if isinstance(error, hw.QueueFullError) else 400
            return {"error": {"message": str(error)}}, status
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        if flask.request.get_json().get("stream"):
            return flask.Response(events(request, head), mimetype="text/event-stream")
        result = request.result()
        message = {"role": "assistant", "content": result.text}
        return {**head, "object": "chat.completion", **ending(result, {"message": message})}

    models = {"object": "list", "data": [{"id": name, "object": "model", "owned_by": "local"}]}
    app.add_url_rule("/v1/chat/completions", "complete", complete, methods=["POST"])
    app.add_url_rule("/v1/models", "models", lambda: models)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=16, help="the most requests that run at once")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    arguments = parser.parse_args()
    session = hw.Model(arguments.model, device=arguments.device).session(batch=arguments.batch)
    app = application(session, arguments.model)
    server = make_server("127.0.0.1", arguments.port, app, threaded=True)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
