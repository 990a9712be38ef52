#!/usr/bin/env python3
"""Prints docs/ops.md, from a report of `heapwise conform --full --json` for each backend."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

FLOATS = ["f32", "f16", "bf16"]
INTEGERS = ["i64", "i32", "u32", "i8", "u8"]
Case = dict[str, Any]


def dtypes(cases: list[Case]) -> str:
    """Those of the first operand."""
    found = {case["name"].split("::")[-2].split("_")[0] for case in cases}
    found = {"quantised" if "q" in dtype else dtype for dtype in found}
    words = []
    others = [(word, [word]) for word in ["bool", "quantised"]]
    for word, group in [("floats", FLOATS), ("integers", INTEGERS), *others]:
        present = [dtype for dtype in group if dtype in found]
        words += [word] if present == group else present
    return ", ".join(words)


def passed(cases: list[Case], total: int) -> str:
    count = sum(case["failure"] is None for case in cases)
    return "all" if count == total else f"**{count}**"


def main() -> None:
    reports = [json.loads(Path(path).read_text(encoding="utf-8")) for path in sys.argv[1:]]
    ops: dict[str, list[list[Case]]] = defaultdict(lambda: [[] for _ in reports])
    for column, report in enumerate(reports):
        for case in report["cases"]:
            if case["op"]:
                ops[case["op"]][column].append(case)
    backends = [report["device"].split(":")[0] for report in reports]
    print("# Ops by backend\n")
    print("`tests/scripts/ops_table.py` makes this page from the full tier of the")
    print("[conformance suite](testing.md). A backend's column says how many cases passed, on:\n")
    for report in reports:
        print(f"- {report['device']}")
    print(f"\n| Op | Dtypes | Cases | {' | '.join(backends)} |\n{'|---' * (3 + len(reports))}|")
    for op, columns in sorted(ops.items()):
        most = max(columns, key=len)
        cells = " | ".join(passed(cases, len(most)) for cases in columns)
        print(f"| `{op}` | {dtypes(most)} | {len(most)} | {cells} |")


if __name__ == "__main__":
    main()
