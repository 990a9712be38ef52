"""Drawn functions have the same results and effects, eager and compiled."""

import collections
import dataclasses

import heapwise as hw
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import DEVICE

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    item: object


class Module:
    def __init__(self, weight):
        self.weight = weight


# Every place holds a 2 × 2 tensor of integers, so that results are exact.
REBINDABLE = ["a", "b", "local", "tree['list'][0]", "tree['list'][1]", "tree['box'].item"]
REBINDABLE += ["module.weight", "cell", "shared", "table['k']"]
PLACES = [*REBINDABLE, "tree['pair'].first"]
places = st.sampled_from(PLACES)
VIEWS = ["{}", "{}", "{}.T", "{}[::-1]", "(+{})", "hw.broadcast_to({}[0], (2, 2))", "{}[[1, 1]]"]
views = st.builds(str.format, st.sampled_from(VIEWS), places)
values = (
    views
    | st.builds("({} {} {})".format, views, st.sampled_from("+-*@"), views | st.just("one"))
    | st.builds("({} * gain)".format, views)
)
KEYS = ["0", ":, 1", "1, 0", "::-1", "[1]", "...", "[0, 1], [1, 0]"]
keys = st.sampled_from(KEYS)
statements = st.one_of(
    st.builds("{} = {}".format, st.sampled_from(REBINDABLE), values),
    st.builds("{} {}= {}".format, st.sampled_from(REBINDABLE), st.sampled_from("+-"), values),
    st.builds("{0}[{1}] = {2}[{1}]".format, places, keys, values),
    st.builds("{}[{}] += 3".format, places, keys),
    st.builds("{0}[{1} > 2] = 1".format, places, values),
    st.builds("{0}, {1} = {1}, {0}".format, *[st.sampled_from(REBINDABLE)] * 2),
    st.builds("table['extra'] = [{}]".format, values),
    st.builds("tree['list'].append({})".format, values),
    st.builds("log.append({})".format, values),
)
results = st.recursive(
    values | st.just("None"),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["[{}, {}]", "Pair({}, {})", "dict(x={}, y={})", "Box(({}, {}))"]),
        inner,
        inner,
    ),
    max_leaves=4,
)
# What the caller does between two calls.
EDITS = ["", "", "module.weight = fresh()", "shared += 1", "table['k'] = fresh().T", "gain += 1"]
EDITS += ["b = a", "a = fresh()", "a = module.weight", "tree['list'][0][0] = 7", "kept = [+a, b.T]"]

SOURCE = """
def make(cell):
    def function(a, b, tree):
        nonlocal cell
        global shared
        local = hw.eye(2, dtype=hw.int32, device=DEVICE)
        {body}
        return {result}
    return function, lambda: cell
"""


def describe(obj, identities):
    """The values in a tree, and which of its tensors are the same object."""
    if isinstance(obj, hw.Tensor):
        return identities.setdefault(id(obj), len(identities)), obj.tolist()
    if isinstance(obj, (list, tuple)):
        return type(obj), [describe(item, identities) for item in obj]
    if isinstance(obj, (dict, Box, Module)):
        return type(obj), describe(list(getattr(obj, "__dict__", obj).items()), identities)
    return obj


def observe(source, edits, prepare):
    rng = np.random.default_rng(0)

    def fresh():
        return hw.asarray(rng.integers(0, 5, (2, 2), np.int32), device=DEVICE)

    world = {"hw": hw, "DEVICE": DEVICE, "Pair": Pair, "Box": Box, "fresh": fresh, "gain": 2}
    world |= {name: fresh() for name in ["a", "b", "shared", "one"]}
    world |= {"module": Module(fresh()), "table": collections.OrderedDict(k=fresh().T)}
    world["tree"] = {"list": [fresh(), fresh()], "box": Box(fresh()), "pair": Pair(fresh(), 1)}
    world |= {"log": [], "kept": []}
    exec(source, world)  # noqa: S102
    function, read_cell = world["make"](fresh())
    function, returned, seen = prepare(function), [], []
    for edit in edits:
        exec(edit, world)  # noqa: S102
        returned.append(function(world["a"], world["b"], tree=world["tree"]))
        names = ["a", "b", "shared", "module", "table", "tree", "log", "kept"]
        seen.append(describe([returned, read_cell(), *(world[name] for name in names)], {}))
    return seen


@settings(max_examples=5 * settings.default.max_examples)
@given(st.lists(statements, max_size=6), results, st.tuples(*[st.sampled_from(EDITS)] * 3))
def test_compiled_and_eager_are_alike_over_three_calls(body, result, edits):
    source = SOURCE.format(body="\n        ".join(body), result=result)
    assert observe(source, edits, hw.compile) == observe(source, edits, lambda f: f)
