#!/usr/bin/env python3
"""Spoils the node cases of the `onnx` package, and fails if one then panics.

Random bytes seldom get past protobuf, so this changes what the ops read: attributes, shapes, dtypes and
the numbers in inputs. A debug build also catches overflow.
"""

import argparse
import contextlib
import random
import sys
import time

import heapwise as hw
import numpy as np
import onnx
import onnx_cases
from heapwise.onnx import InferenceSession
from test_onnx_ops import CASES

# Nothing lies between the small and the huge, since a run of that size would be valid and slow.
INTEGERS = [
    0,
    0,
    1,
    1,
    -1,
    2,
    -2,
    3,
    4,
    5,
    7,
    -9,
    64,
    2**31 - 1,
    2**31,
    -(2**31),
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
DTYPES = [np.float32, np.float16, np.int64, np.int32, np.uint8, np.int8, np.bool_]


def spoil_array(draw, x):
    x = np.array(x)
    match draw.randrange(5):
        case 0 if x.size:
            with np.errstate(all="ignore"):
                number = np.array(draw.choice(FLOATS if x.dtype.kind == "f" else INTEGERS))
                x.flat[draw.randrange(x.size)] = number.astype(x.dtype)
            return x
        case 1:
            with np.errstate(all="ignore"):
                return x.astype(draw.choice(DTYPES))
        case 2 if x.ndim:
            axis = draw.randrange(x.ndim)
            return np.resize(x, (*x.shape[:axis], draw.randrange(4), *x.shape[axis + 1 :]))
        case 3:
            return np.resize(x, x.shape[1:] if draw.random() < 0.5 else (1, *x.shape))
    return np.resize(x, [draw.randrange(4) for _ in range(draw.randrange(6))])


def spoil_node(draw, node):
    with contextlib.suppress(onnx.defs.SchemaError):
        for name, own in onnx.defs.get_schema(node.op_type, node.domain).attributes.items():
            if draw.random() < 0.2 and all(name != given.name for given in node.attribute):
                node.attribute.add(name=name, type=int(own.type), i=1, f=1, ints=[1, 1])
    own = draw.choice(node.attribute) if node.attribute else onnx.AttributeProto()
    match draw.randrange(8):
        case 0 if node.input:
            node.input[draw.randrange(len(node.input))] = draw.choice(["", *node.input])
        case 1 if node.input:
            node.input.pop() if draw.random() < 0.5 else node.input.append(draw.choice(node.input))
        case 2:
            own.ints.pop() if own.ints and draw.random() < 0.5 else own.ints.append(1)
        case 3 if own.g.node:
            spoil_node(draw, draw.choice(own.g.node))
        case _ if own.ints:
            own.ints[draw.randrange(len(own.ints))] = draw.choice(INTEGERS)
        case _:
            own.i, own.f = draw.choice(INTEGERS), draw.choice(FLOATS)


def seeds():
    """Each model with its feed, and its inputs' types left open."""
    found = [make() for make in CASES.values()]
    for case in onnx_cases.cases().values():
        names = [port.name for port in case.model.graph.input]
        feed = dict(zip(names, onnx_cases.plain(list(case.data_sets[0][0])), strict=True))
        is_plain = all(getattr(own, "dtype", None) in DTYPES for own in feed.values())
        if is_plain and len(case.model.graph.node) < 20:
            found.append((case.model, feed))
    by_op = {}
    for model, feed in found:
        by_op.setdefault(model.graph.node[-1].op_type, []).append((model, feed))
    return list(by_op.values())


def mutant(groups, number):
    draw = random.Random(number)
    original, feed = draw.choice(draw.choice(groups))
    model, feed = onnx.ModelProto.FromString(original.SerializeToString()), dict(feed)
    graph = model.graph
    feed |= {
        own.name: onnx.numpy_helper.to_array(own) for own in graph.initializer if own.data_type < 17
    }
    for _ in range(draw.randrange(1, 4)):
        if feed and draw.random() < 0.5:
            name = draw.choice(list(feed))
            feed[name] = spoil_array(draw, feed[name])
        else:
            spoil_node(draw, draw.choice(graph.node))
    # A constant may be folded on the host, or packed.
    kept = [own for own in graph.initializer if own.name not in feed]
    share = draw.choice([0, 0.5, 1])
    constants = [name for name in feed if draw.random() < share]
    kept += [onnx.numpy_helper.from_array(np.asarray(feed.pop(name)), name) for name in constants]
    inputs = [onnx.helper.make_empty_tensor_value_info(name) for name in feed]
    model.graph.CopyFrom(
        onnx.helper.make_graph(list(graph.node), "mutant", inputs, list(graph.output), kept)
    )
    return model, feed


def panics(numbers, log=None):
    """The mutants that panic, each with its message."""
    groups, device = seeds(), hw.Device("cpu", budget=64 << 20)
    for number in numbers:
        model, feed = mutant(groups, number)
        if log:
            print(number, model.graph.node[-1].op_type, file=log, flush=True)
        try:
            InferenceSession(model.SerializeToString(), device=device, max_turns=100).run(
                None, feed
            )
        except (ValueError, IndexError, MemoryError, NotImplementedError):
            pass
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                raise
            yield f"{number} ({model.graph.node[-1].op_type}): {error}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument(
        "--log", type=argparse.FileType("w"), help="gets each number before it runs"
    )
    given = parser.parse_args()
    end, count = time.monotonic() + given.seconds, 0

    def numbers():
        nonlocal count
        while time.monotonic() < end:
            count += 1
            yield given.first + count - 1

    found = [print(own, flush=True) for own in panics(numbers(), given.log)]
    print(f"{len(found)} of {count} mutants panicked")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
