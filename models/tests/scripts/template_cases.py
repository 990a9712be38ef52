#!/usr/bin/env python3
"""Makes data/template-cases.json: turns with tool calls, as transformers renders them.

Each template uses idioms of published ones. Needs transformers and jinja2.
"""

import json
from pathlib import Path
from typing import Any

import transformers

DATA = Path(__file__).parents[1] / "data"
ARGUMENTS: dict[str, Any] = {
    "to": "Zoë's <b>",
    "note": "a \"b\" 'c' \\ \n\x07\xa0\u200b e\u0301 🦀",
    "amounts": [1, -2.0, 1e-7, 2.5e16, 0.001],
    "flags": {"urgent": True, "cc": None, "none": [], "empty": {}},
}
CALL = {"id": "a1", "type": "function", "function": {"name": "pay", "arguments": ARGUMENTS}}
MESSAGES: list[dict[str, Any]] = [
    {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Pay her"}]},
    {"role": "assistant", "tool_calls": [CALL]},
    {"tool_call_id": "a1", "content": "done", "role": "tool"},
    {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": []},
    {"role": "assistant", "reasoning": "So", "content": "Paid", "tool_calls": None},
    {"role": "user", "content": ""},
]
FOR_EACH_TURN = [
    "{{ m | tojson }}",
    "{{ m }}",
    "{{ m.content }},{{ m.content | trim }},{{ m.content | string }},{{ '>' ~ m.content }}",
    "{{ 'tool_calls' in m }} {{ m.tool_calls is defined }} {{ m.tool_calls | length }}",
    "{{ m.tool_calls | count }} {{ m.get('name', 'nobody') }} {{ m.keys() | join('+') }}",
    "{{ m.content is string }} {{ m.content is none }} {{ m.content is defined }}",
    "{{ m.content is iterable }} {{ m.content is sequence }} {{ m is mapping }}",
    "{% if m.tool_calls %}{{ m.tool_calls[-1].id }}{% endif %}{{ m.tool_call_id }}",
    "{% for key, value in m.extras | items %}{{ key }}{% endfor %}",
    "{{ (m.tool_calls or []) | map(attribute='function.name') | join }}",
    "{{ messages | selectattr('role', 'equalto', m.role) | list | length }}",
    "{{ m == messages[-1] }} {{ (messages[1:] + [m])[0].role }}",
]
FOR_THE_ARGUMENTS = [
    "{{ a | tojson(indent=2) }}",
    "{{ a | tojson(separators=(',', ':'), sort_keys=true, ensure_ascii=true) }}",
    "{% for key, value in a.items() %}{{ key }}={{ value }};{% endfor %}",
    "{% for key, value in a | items %}{{ value | string }};{% endfor %}",
    "{% for number in a.amounts %}{{ number }} {{ number | string }};{% endfor %}",
]


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(DATA / "tiny-llama")
    sources = ["{% for m in messages %}" + body + "|{% endfor %}" for body in FOR_EACH_TURN]
    start = "{% set a = messages[1].tool_calls[0].function.arguments %}"
    sources += [start + body for body in FOR_THE_ARGUMENTS]
    cases = {
        source: tokenizer.apply_chat_template(MESSAGES, chat_template=source, tokenize=False)
        for source in sources
    }
    made_with = f"transformers {transformers.__version__}"
    expected = json.dumps({"made_with": made_with, "messages": MESSAGES, "cases": cases})
    (DATA / "template-cases.json").write_text(expected + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
