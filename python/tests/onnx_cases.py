#!/usr/bin/env python3
"""Runs the node cases of the `onnx` package, and fails unless each outcome is the one in onnx_cases.txt.

A case that passes has no line there. The tolerances are each case's own, with an absolute one of at least
1e-6. For bfloat16, the relative one is at least the 2^-6 that `onnx.backend.test` allows.
"""

import argparse
import collections
import fnmatch
import functools
import multiprocessing
import sys
import warnings
from pathlib import Path

import heapwise as hw
import numpy as np
import onnx
from heapwise.onnx import backend
from onnx.backend.test.loader import load_model_tests

LEAST_ABSOLUTE = 1e-6
Line = collections.namedtuple("Line", "pattern outcome reason")


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


@functools.cache
def listed():
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return [Line(*line.split(None, 2)) for line in lines if line and line[0] != "#"]


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [plain(item) for item in value] if isinstance(value, list) else value


def compare(got, expected, case):
    if isinstance(expected, list) or expected is None:
        assert type(got) is type(expected) and len(got or ()) == len(expected or ()), "another kind"
        for item, wanted in zip(got or (), expected or (), strict=True):
            compare(item, wanted, case)
        return
    expected = np.asarray(expected)
    form = f"{got.dtype}{list(got.shape)} for {expected.dtype}{list(expected.shape)}"
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), form
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
        return
    relative = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
    wide = [own.astype(np.float64) for own in (got, expected)]
    np.testing.assert_allclose(*wide, rtol=relative, atol=max(case.atol, LEAST_ABSOLUTE))


def outcome(name, device):
    """One of passes, refused (as it loads), fails (as it runs) and differs, and a message."""
    case = cases()[name]
    try:
        model = backend.prepare(case.model, device)
    except NotImplementedError as error:
        return "refused", str(error).split("lacks: ")[1]
    try:
        for inputs, outputs in case.data_sets:
            compare(list(model.run(plain(list(inputs)))), plain(list(outputs)), case)
    except AssertionError as error:
        return "differs", " ".join(str(error).split())[:300]
    except (ValueError, IndexError, RuntimeError) as error:
        return "fails", str(error)
    return "passes", ""


def surprise(name, got, message):
    """What is wrong with an outcome, if it is not the listed one.

    A refusal is listed by what is lacking, so each of its causes must match a line.
    """
    if got == "refused":
        lacks = [line.pattern for line in listed() if line.outcome == "lacked"]
        causes = [cause.split(" (")[0].replace(" ", "_") for cause in message.split(", ")]
        is_listed = all(any(fnmatch.fnmatchcase(own, lack) for lack in lacks) for own in causes)
        return None if is_listed else f"{name} is newly refused: {message}"
    lines = [own for own in listed() if own.outcome != "lacked"]
    wanted = next(
        (own.outcome for own in lines if fnmatch.fnmatchcase(name, own.pattern)), "passes"
    )
    return (
        None if got in wanted.split("|") else f"{name} {got}, but is listed as {wanted}: {message}"
    )


def stale(outcomes):
    """The lines that no case of a whole run needed."""
    causes = {
        cause.split(" (")[0].replace(" ", "_")
        for got, message in outcomes.values()
        if got == "refused"
        for cause in message.split(", ")
    }
    ran = [name for name, (got, _) in outcomes.items() if got != "refused"]
    return [
        f"nothing matches the line for {line.pattern}"
        for line in listed()
        if not fnmatch.filter(causes if line.outcome == "lacked" else ran, line.pattern)
    ]


def check(names, device, jobs=1):
    """The outcome of each case, and the surprises among them."""
    run = functools.partial(outcome, device=device)
    if jobs == 1:
        results = map(run, names)
    else:
        # Each process opens the device for itself, and inherits the cases.
        with multiprocessing.get_context("fork").Pool(jobs) as pool:
            results = pool.map(run, names, chunksize=16)
    outcomes = dict(zip(names, results, strict=True))
    surprises = [found for name, own in outcomes.items() if (found := surprise(name, *own))]
    return outcomes, surprises + (stale(outcomes) if len(names) == len(cases()) else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the names, less `test_`")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run them")
    parser.add_argument("--every", type=int, default=1, help="takes one case in so many")
    given = parser.parse_args()
    names = [name for name in cases() if any(fnmatch.fnmatch(name, own) for own in given.patterns)]
    outcomes, surprises = check(names[:: given.every], given.device, given.jobs)
    print(*surprises, sep="\n")
    counts = collections.Counter(got for got, _ in outcomes.values())
    print(f"onnx {onnx.__version__} on {hw.device(given.device)}: {dict(counts.most_common())}")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
