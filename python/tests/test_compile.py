"""A compiled function gives and changes what the eager one does, or raises while it is traced."""

import collections
import dataclasses
import functools
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import heapwise as hw
import numpy as np
import pytest

MIB = 1 << 20
Pair = collections.namedtuple("Pair", "first second")
SCALE = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    note: str = ""


def vector(*numbers, device="cpu"):
    return hw.asarray(numbers, dtype=hw.float32, device=device)


def plans(device="cpu"):
    return hw.device(device).counters()["plans_prepared"]


def test_a_variable_does_not_reach_an_attribute_of_its_name():
    class Model:
        factor, scaled, offset = 2, 0, 0

    model, offset, traces = Model(), 1, []

    @hw.compile
    def step(x):
        traces.append(None)
        scaled = x * model.factor
        return scaled + offset

    for count in range(3):
        model.scaled = model.offset = count
        assert step(vector(1)).tolist() == [3]
    assert len(traces) == 1
    model.factor = 3
    assert step(vector(1)).tolist() == [4]


def test_writes_to_arguments_are_made_in_place(device):
    @hw.compile
    def step(cache, row, weights):
        cache[1] = row
        weights["w"] -= row

    own = hw.Device(device.id)
    cache, weights = hw.zeros((4096, 2), device=own), {"w": vector(9, 9, device=own)}
    row, kept = vector(1, 2, device=own), +cache
    for _ in range(2):
        step(cache, row, weights)
    own.trim()
    before = own.counters()["allocations"]
    step(cache, row, weights)
    assert own.counters()["allocations"] == before
    assert (cache[:2].tolist(), weights["w"].tolist()) == ([[0, 0], [1, 2]], [6, 3])
    assert not hw.any(kept)


def test_writes_to_captured_tensors_add_up(device):
    total, seen = hw.zeros(2, device=device), []

    @hw.compile
    def add(x):
        seen.append("traced")
        total[0] += x
        return total[0]

    one = hw.ones((), device=device)
    assert [float(add(one)) for _ in range(3)] == [1, 2, 3]
    total[0] = 10
    assert (float(add(one)), total.tolist(), seen) == (11, [11, 0], ["traced"])


def test_a_method_sees_its_objects_new_values():
    class Layer:
        gain = 1

        def __init__(self, weight):
            self.weight, self.hidden, self.unused = weight, vector(0), iter([])

        @hw.compile
        def forward(self, x):
            self.hidden = self.hidden + x * self.weight * self.gain
            return self.hidden

    layer, x = Layer(vector(2)), vector(1)
    assert layer.forward(x) is layer.hidden
    layer.forward(x)
    before, layer.weight = plans(), vector(10)
    assert layer.forward(x).tolist() == [14]
    assert Layer(vector(5)).forward(x).tolist() == [5] and plans() == before
    Layer.gain = 100
    assert layer.forward(x).tolist() == [1014]


def test_captured_values_count(monkeypatch):
    offset, array, settings = vector(1), np.ones(1, np.float32), {"power": 1}

    def helper(x, factor):
        return x * SCALE * factor

    twice = functools.partial(helper, factor=2)

    def eager(x):
        return (twice(x) + offset + array * 2) ** settings["power"]

    compiled, x = hw.compile(eager), vector(3)
    results = [compiled(x)]
    offset = vector(2)
    results.append(compiled(x))
    offset += 1
    results.append(compiled(x))
    array[0] = 2
    results.append(compiled(x))
    monkeypatch.setitem(globals(), "SCALE", 2)
    results.append(compiled(x))
    settings["power"] = 2
    results.append(compiled(x))
    assert [float(result) for result in results] == [9, 10, 11, 13, 19, 361]


def test_what_is_reached_by_a_detour_counts(monkeypatch):
    settings, table = types.ModuleType("settings"), functools.cache(lambda: vector(1))
    monkeypatch.setitem(sys.modules, "settings", settings)
    holder = type("Holder", (), {})()
    settings.gain, holder.bias, reference = 1, vector(0), weakref.ref(holder)

    @hw.compile
    def step(x):
        from settings import gain

        return x * gain * table() + reference().bias

    results = [step(vector(1))]
    table()[0] = 2
    results.append(step(vector(1)))
    settings.gain = 3
    results.append(step(vector(1)))
    holder.bias = vector(10)
    results.append(step(vector(1)))
    assert [float(result) for result in results] == [1, 2, 6, 16]


def test_a_bad_index_spoils_only_what_comes_from_it():
    calls = vector(0)

    @hw.compile
    def pick(x, index):
        calls[0] += 1
        return x[index]

    with pytest.raises(IndexError):
        pick(vector(1), hw.asarray([5], device="cpu")).tolist()
    assert calls.tolist() == [1]


def test_a_captured_tensor_can_be_read_and_a_view_can_be_written():
    count, table = hw.asarray(2, device="cpu"), hw.reshape(hw.arange(4.0, device="cpu"), (2, 2)).T

    @hw.compile
    def step(x):
        total = hw.sum(x[: int(count)]) + hw.sum(table)
        table[0, 0] += 100
        return total

    x = vector(1, 2, 4)
    assert [float(step(x)), float(step(x))] == [9, 109]
    count += 1
    assert float(step(x)) == 213 and table.tolist() == [[300, 2], [1, 3]]


def test_numbers_that_are_equal_but_differ_get_their_own_programs():
    divide, x = hw.compile(lambda x, by: x / by[0]), vector(1)
    for zero in (0.0, np.float32(0)):
        assert [float(divide(x, (own,))) for own in (zero, -zero)] == [np.inf, -np.inf]
    add, n = hw.compile(lambda n, other: n + other), hw.asarray([1], device="cpu")
    assert [add(n, other).dtype for other in (1, 1.0)] == [hw.int64, hw.float32]
    divide(x, [float("nan")])
    before = plans()
    divide(x, [float("nan")])
    assert plans() == before


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: Pair(x, 1), lambda box: box.first),
        (Frozen, lambda box: box.x),
        (lambda x: collections.OrderedDict(b=1, a=x), lambda box: box["a"]),
        (lambda x: collections.defaultdict(list, a=x), lambda box: (box["new"], box["a"])[1]),
        (lambda x: collections.deque([x]), lambda box: box[0]),
        (lambda x: collections.UserDict(a=x), lambda box: box["a"]),
        (lambda x: types.SimpleNamespace(a=x), lambda box: box.a),
    ],
)
def test_containers_pass_through(wrap, unwrap):
    double = hw.compile(lambda box: wrap(unwrap(box) * 2))
    results = [double(wrap(vector(number))) for number in (1, 2, 3)]
    assert [float(unwrap(box)) for box in results] == [2, 4, 6]
    assert type(results[0]) is type(wrap(0))


def test_a_bounded_deque_stays_bounded():
    recent = hw.compile(lambda x: collections.deque([x + 1], maxlen=1))
    assert recent(vector(1)).maxlen == 1


def test_python_state_moves_on_as_when_eager():
    def run(prepare):
        calls, rng, history, table = 0, random.Random(1), [], None

        def step(x):
            nonlocal calls, table
            calls += 1
            table = vector(5) if table is None else table
            table += x
            history.append(x * calls + rng.random() + table)

        function = prepare(step)
        for _ in range(3):
            function(vector(1))
        return calls, [float(x) for x in history], rng.random()

    assert run(hw.compile) == run(lambda function: function)


def test_a_generator_that_it_reaches_and_does_not_draw_from_may_move_on():
    class Layer:
        def __init__(self):
            self.gain = np.random.rand() + random.random()

        def __call__(self, x):
            traces.append(1)
            return x * self.gain

    traces, layer = [], Layer()
    compiled = hw.compile(layer)
    for _ in range(3):
        Layer()
        assert float(compiled(vector(1))) == pytest.approx(layer.gain)
    assert len(traces) == 1


def test_a_function_that_peeks_at_a_generator_follows_its_state():
    def peek(x):
        state = np.random.get_state()
        number = np.random.rand()
        np.random.set_state(state)
        return x * number

    compiled = hw.compile(peek)
    for _ in range(3):
        assert float(compiled(vector(1))) == pytest.approx(np.random.rand())


def test_what_cannot_be_replayed_is_refused_and_changes_nothing():
    total, state, array, numbers = vector(0), {"a": 1}, np.zeros(1), iter([1, 2])

    def fails(x):
        total[0] = 1
        state["a"] = x + 1
        return float(x)

    def writes_array(x):
        array[0] += 1

    def closure(x):
        doubled = x * 2
        return lambda: doubled

    for function, exception, words in [
        (fails, ValueError, "stand-in"),
        (writes_array, TypeError, "ndarray"),
        (lambda x: x * next(numbers), TypeError, "iterator"),
        (closure, ValueError, "closure"),
        (lambda x: ThreadPoolExecutor(1).submit(hw.exp, x).result() + 1, ValueError, "thread"),
    ]:
        with pytest.raises(exception, match=words):
            hw.compile(function)(vector(1))
    assert (total.tolist(), state) == ([0], {"a": 1})


def test_other_threads_see_real_values_during_a_trace():
    weight, seen = vector(3), []

    def look():
        thread = threading.Thread(target=lambda: seen.append(weight.tolist()))
        thread.start()
        thread.join()

    assert hw.compile(lambda x: (x * weight, look())[0])(vector(2)).tolist() == [6]
    assert seen == [[3]]


def test_a_producers_write_to_shared_memory_counts():
    array = np.ones(64, np.float32)
    shared = hw.from_dlpack(array[1:3])
    scaled = hw.compile(lambda x: x * (shared + 1))
    assert scaled(vector(1)).tolist() == [2, 2]
    array[1] = 4
    assert scaled(vector(1)).tolist() == [5, 2]


def test_a_long_program_replays_on_new_inputs_and_kept_results(device):
    @hw.compile
    def chain(x):
        for _ in range(40):
            x = x @ swap
        return x + 1

    swap = hw.asarray([[0.0, 1.0], [1.0, 0.0]], device=device)
    results = [vector(0, 5, device=device)]
    for _ in range(8):
        results.append(chain(results[-1]))
    assert [x.tolist() for x in results] == [[n, n + 5] for n in range(9)]


def test_idle_programs_hold_nothing_that_the_device_needs(device):
    small = hw.Device(device.id, budget=24 * MIB, no_host_overflow=True)
    total = hw.compile(lambda x: hw.sum(hw.flip(x * 2) * hw.flip(x)))
    for step in range(12):
        count = MIB + 4096 * step
        assert float(total(hw.ones(count, device=small))) == 2 * count
    hw.zeros(5 * MIB, device=small)
    assert float(total(hw.ones(MIB, device=small))) == 2 * MIB


def test_a_program_holds_neither_its_arguments_nor_its_results(device):
    own = hw.Device(device.id)
    double = hw.compile(lambda x: x * 2)
    for _ in range(3):
        double(hw.ones(MIB, device=own))
    own.trim()
    held = own.memory()["device"]
    assert (held["in_use"], held["cached"]) == (0, 0)


def test_a_kv_cache_and_draws(device):
    @hw.compile
    def step(cache, past, logits):
        hw.nn.write_cache(cache, hw.reshape(logits, (1, 1, 1, 3)), past)
        past += 1
        return hw.nn.sample(logits, past, temperature=1, top_k=1, seed=2**40)

    cache = hw.zeros((1, 3, 1, 3), device=device)
    past = hw.zeros(1, dtype=hw.int32, device=device)
    rows = np.log([[0.2, 0.5, 0.3], [0.7, 0.1, 0.2]], dtype=np.float32)
    drawn = [step(cache, past, hw.asarray(row[None], device=device)) for row in rows]
    assert [int(token) for token, _ in drawn] == [1, 0]
    np.testing.assert_allclose([float(logprob) for _, logprob in drawn], np.log([0.5, 0.7]), 1e-5)
    assert cache[0, :, 0].tolist() == [*rows.tolist(), [0, 0, 0]] and int(past) == 2
    with pytest.raises(ValueError, match="temporary"):
        hw.nn.write_cache(cache[:], cache[:, :1], past)
