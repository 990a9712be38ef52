"""ONNX sessions: control flow, replay, bound outputs, and what is refused."""

import os
import threading
import unittest

import heapwise as hw
import numpy as np
import onnx
import onnx.backend.test
import onnx_mutants
import pytest
from heapwise.onnx import InferenceSession, backend
from onnx import helper
from onnx_graphs import agree, load, normal, parse, rng

LAYER = """g (float[batch, tokens, 300] x) => (float[batch, n] y) {
    product = MatMul(x, weight)  shape = Shape(product)  rows = Gather(shape, zero)
    tokens = Gather(shape, one)  columns = Mul(tokens, four)
    flat = Concat<axis = 0>(rows, columns)  y = Reshape(product, flat) }"""


def layer():
    return parse(LAYER, weight=normal(300, 4), zero=[0], one=[1], four=[4])


def test_one_session_serves_any_shape_and_folds_its_arithmetic(device):
    feeds = [{"x": normal(*shape, 300)} for shape in [(1, 2), (3, 5), (1, 2), (2, 0)]]
    session = agree(layer(), *feeds[:3], device=device)
    assert session.steps() == ["linear"]
    assert session.run(["y"], feeds[3])[0].shape == (2, 0)


def test_it_describes_itself_as_onnxruntime_does():
    model = layer()
    helper.set_model_props(model, {"voice": "a"})
    session = InferenceSession(model.SerializeToString(), device="cpu")
    [x], [y] = session.get_inputs(), session.get_outputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["batch", "tokens", 300])
    assert (y.name, session.get_modelmeta().custom_metadata_map) == ("y", {"voice": "a"})


def test_a_shape_that_the_data_decides_is_read_in_each_run(device):
    text = """g (float[n] x) => (float[m] y) {
        is_up = Greater(x, zero)  places = NonZero(is_up)  rows = Transpose(places)
        kept = GatherND(x, rows)  y = Mul(kept, kept) }"""
    feeds = [
        {"x": np.array(x, np.float32)} for x in ([1, -2, 3], [-1, 2, 3], [-1, -2, 3], [0, 0, 0])
    ]
    assert len(agree(parse(text, zero=np.float32(0)), *feeds, device=device).plans()) <= 2


def test_a_shape_that_the_host_cannot_fold_is_read_once(device):
    text = """g (float[n] x) => (float[m] y) {
        shape = Shape(x)  lengths = Cast<to = 1>(shape)  logs = Log(lengths)  whole = Ceil(logs)
        end = Cast<to = 7>(whole)  y = Slice(x, zero, end) }"""
    session = agree(
        parse(text, zero=[0]), *({"x": normal(n)} for n in (9, 30, 9, 30)), device=device
    )
    x, before = hw.zeros(9, device=device), device.counters()["downloaded_bytes"]
    assert session({"x": x})["y"].shape == (3,) and device.counters()["downloaded_bytes"] == before


def test_loops_and_branches_nest(device):
    text = """g (float[2] x, int64 most) => (float[2] y, float[n, 2] all, float[2] inner) {
        y, inner, all = Loop(most, yes, x, x) <body = b (int64 turn, bool goes, float[2] old, float[2] other) => (bool more, float[2] new, float[2] sum, float[2] shown) {
            total = ReduceSum<keepdims = 0>(old)  is_small = Less(total, ten)
            new = If(is_small) <then_branch = t () => (float[2] a) { a = Add(old, old) },
                                else_branch = e () => (float[2] b) { b = Add(old, x) }>
            sum = Loop(turn, yes, other) <body = c (int64 i, bool on, float[2] so_far) => (bool still, float[2] next) {
                still = Identity(on)  next = Add(so_far, new) }>
            more = Less(total, twenty)  shown = Identity(old) }> }"""
    model = parse(text, yes=True, ten=np.float32(10), twenty=np.float32(20))
    x = np.array([1, 2], np.float32)
    agree(model, *({"x": x, "most": np.array(most)} for most in (3, 100, 0, 3)), device=device)


def test_a_loop_compiles_its_body_once():
    text = """g (float[n, 2] x) => (float[2] y, float[n, 2] all) {
        y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1], body = b (float[2] old, float[2] row) => (float[2] new, float[2] shown) {
            new = Add(old, row)  shown = Neg(new) }> }"""
    assert len(agree(parse(text, start=normal(2)), {"x": normal(50, 2)}).plans()) <= 3


def test_a_loop_builds_a_sequence():
    text = """g (float[n, 2] x, int64 count) => (float[a, 2] joined, float[2, b] stacked) {
        empty = SequenceEmpty()
        rows = Loop(count, yes, empty) <body = b (int64 i, bool on, seq(float[2]) old) => (bool still, seq(float[2]) new) {
            still = Identity(on)  row = Gather(x, i)  new = SequenceInsert(old, row, zero) }>
        fewer = SequenceErase(rows, one)  stacked = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
        parts = SplitToSequence(x, two)  first = SequenceErase(parts)  joined = ConcatFromSequence<axis = 0>(first) }"""
    feeds = [{"x": normal(5, 2), "count": np.array(count)} for count in (4, 2, 4)]
    agree(parse(text, yes=True, zero=0, one=1, two=2), *feeds)


def test_random_ops_have_their_distributions():
    text = """g (float[1, 3] logits) => (int32[1, 4000] drawn, float[4000] flat, float[4000] bell, float[4000] coins, float[4000] kept) {
        drawn = Multinomial<sample_size = 4000>(logits)  flat = RandomUniform<shape = [4000], low = 2.0, high = 4.0>()
        bell = RandomNormal<shape = [4000], scale = 2.0>()  coins = Bernoulli(quarters)  kept = Dropout(quarters, most, yes) }"""
    session = load(text, quarters=np.full(4000, 0.25, np.float32), most=np.float32(0.75), yes=True)
    logits = np.log(np.array([[1, 1e-30, 3]], np.float32))
    drawn, flat, bell, coins, kept = session.run(None, {"logits": logits})
    assert np.bincount(drawn[0]) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)
    assert (flat.min(), flat.max(), bell.std()) == pytest.approx((2, 4, 2), abs=0.1)
    for own in (coins, kept):
        assert set(own) == {0, 1} and own.mean() == pytest.approx(0.25, abs=0.03)


def test_functions_take_attributes_and_defaults():
    text = """g (float[4] x) => (float[4] y) { h = local.Twice<slope = 0.5>(x)  y = local.Leak(h) }
        <domain: "local", opset_import: ["": 21]> Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]> Twice <slope> (x) => (y) {
            h = local.Leak<slope: float = @slope>(x)  y = local.Leak<slope: float = @slope>(h) }"""
    assert load(text).run(None, {"x": [-16, 16, 0, -32]})[0].tolist() == [-1, 16, 0, -2]


def test_nodes_may_be_out_of_order():
    session = load("g (float[1] x) => (float[1] y) { y = Neg(h)  h = Add(x, x) }")
    assert session.run(None, {"x": [2]})[0] == -4


def test_random_ops_draw_anew_and_follow_the_seed():
    text = "g (float[500] x) => (float[500] y, float[500] z) { y = RandomNormalLike<mean = 3.0>(x)  z = RandomNormalLike<mean = 3.0>(x) }"
    feed = {"x": np.zeros(500, np.float32)}
    session = load(text)
    (y, z), (again, _) = session.run(None, feed), session.run(None, feed)
    assert abs(y.mean() - 3) < 0.2 and abs(y.std() - 1) < 0.2
    assert not np.allclose(y, z) and not np.allclose(y, again)
    assert (load(text).run(None, feed)[0] == y).all()
    assert not np.allclose(load(text, options={"seed": 1}).run(None, feed)[0], y)


def decoder():
    text = """g (int64[1, n] ids, int64[1, total] mask, float[1, 2, past, 16] past_k, float[1, 2, past, 16] past_v)
            => (float[1, n, 64] y, float[1, 2, total, 16] present_k, float[1, 2, total, 16] present_v) {
        x = Gather(table, ids)  count = ReduceSum<keepdims = 0>(mask, one)  last = Sub(count, one)
        ends = Cast<to = 6>(last)  shape = Shape<start = 1>(mask)  length = Cast<to = 6>(shape)
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (x, "", "", past_k, past_v, ends, length, cos, sin) }"""
    angles = (np.arange(16)[:, None] * 0.3 ** np.arange(8)).astype(np.float32)
    return parse(text, table=normal(9, 128), one=[1], cos=np.cos(angles), sin=np.sin(angles))


def test_a_bound_cache_changes_in_place(device):
    model, ids = decoder(), rng.integers(9, size=(1, 6))

    def start(capacity):
        return dict.fromkeys(["past_k", "past_v"], np.zeros((1, 2, capacity, 16), np.float32))

    whole = {"ids": ids, "mask": np.ones_like(ids), **start(0)}
    y, keys, _ = agree(model, whole, device=device).run(None, whole)
    session = InferenceSession(model.SerializeToString(), device=device, bind="cache")
    # With room, then again from the start, and then with a cache that has to grow.
    for capacity in (8, 8, 0):
        feed = start(capacity)
        for first, end in [(0, 3), (3, 4), (4, 5), (5, 6)]:
            mask = (np.arange(capacity or end)[None] < end) * 1
            [got] = session.run(None, {"ids": ids[:, first:end], "mask": mask, **feed})
            np.testing.assert_allclose(got, y[:, first:end], 1e-4, 1e-4)
            feed = {}
        np.testing.assert_allclose(np.asarray(session.state("past_k"))[:, :, :6], keys, 1e-4, 1e-4)
        copies = [
            line for line in session.plans()[0].splitlines() if "map(" in line and "f32[" in line
        ]
        assert not copies or not capacity or not device.id.startswith("cpu"), copies


def test_a_failed_run_keeps_the_state_and_a_kept_state_keeps_its_value():
    text = "g (int64[2] at, int64[n] step) => (int64[2] next, int64[2] old) { next = Add(at, step)  old = Identity(at) }"
    session = load(text, options={"bind": {"next": "at"}})
    with pytest.raises(ValueError, match="`at` is missing"):
        session({"step": [1]})
    session({"at": [0, 10], "step": [1]})
    kept = session.state("at")
    with pytest.raises(ValueError, match="Add node `next`"):
        session({"step": [1, 2, 3]})
    assert session.run(None, {"step": [2]})[0].tolist() == [1, 11]
    assert (np.asarray(kept).tolist(), np.asarray(session.state("at")).tolist()) == (
        [1, 11],
        [3, 13],
    )
    with pytest.raises(ValueError, match="`next` is bound"):
        session.run(["next"], {"step": [2]})
    assert np.asarray(session.state("at")).tolist() == [3, 13]


def test_threads_may_share_a_session():
    session, results = load("g (int64[n] x) => (int64[n] y) { y = Mul(x, x) }"), {}

    def work(own):
        results[own] = [session.run(None, {"x": [own] * own})[0].sum() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(own,)) for own in range(1, 5)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == {own: [own**3] * 20 for own in range(1, 5)}


def test_no_spoilt_node_panics():
    assert not list(onnx_mutants.panics(range(3000)))


@pytest.mark.filterwarnings("ignore")
def test_onnxs_own_runner_takes_the_backend():
    hw.set_default_device("cpu")
    try:
        runner = onnx.backend.test.BackendTest(backend).include("^test_(relu|loop11)_cpu$")
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(
            runner.test_cases["OnnxBackendNodeModelTest"]
        ).run(result)
        assert result.wasSuccessful() and result.testsRun - len(result.skipped) == 2
        assert backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.float32(2)]).y == -2
    finally:
        hw.set_default_device(None)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (
            {"x": np.zeros((1, 2, 300))},
            r"`x` must be f32\[batch, tokens, 300\], not float64\[1, 2, 300\]",
        ),
        ({"x": np.zeros((1, 2, 300), np.int64)}, r"`x` must be f32.*, not i64\[1, 2, 300\]"),
        ({"x": normal(2, 300)}, r"`x` must be f32.*, not f32\[2, 300\]"),
        ({"x": normal(1, 2, 7)}, r"not f32\[1, 2, 7\]"),
        ({"x": None}, "not none"),
        ({}, r"`x` is missing: give f32\[batch, tokens, 300\]"),
        ({"z": 1}, "`z` is not an input of the model, which has x"),
    ],
)
def test_a_wrong_input_is_named(feed, message):
    with pytest.raises(ValueError, match=message):
        InferenceSession(layer().SerializeToString(), device="cpu").run(None, feed)


def test_a_bad_index_is_reported():
    session = load("g (int64[1] x) => (float[1] y) { y = Gather(table, x) }", table=normal(4))
    with pytest.raises(IndexError):
        session.run(None, {"x": [4]})


def test_all_that_is_lacking_is_named_at_once():
    text = """g (float[1] x, bool b) => (float[1] y) {
        s = Cast<to = 8>(x)  h = other.Warp(x)  r = com.microsoft.QuickGelu<novelty = 1>(h)
        y = If(b) <then_branch = t () => (float[1] a) { a = TfIdfVectorizer(r) }, else_branch = e () => (float[1] c) { c = Neg(r) }> }"""
    with pytest.raises(NotImplementedError) as raised:
        load(text)
    lacks = "TfIdfVectorizer, com.microsoft.QuickGelu with `novelty`, other.Warp, the type string"
    assert str(raised.value).endswith(lacks)


def test_doubles_run_only_on_request():
    text = "g (double[1] x) => (double[1] y) { y = Mul(x, half) }"
    with pytest.raises(NotImplementedError, match="f64_as_f32"):
        load(text, half=0.5)
    assert load(text, options={"f64_as_f32": True}, half=0.5).run(None, {"x": np.ones(1)})[0] == 0.5


def test_an_endless_loop_is_stopped():
    text = """g (float x) => (float y) { y = Loop("", yes, x) <body = b (int64 i, bool on, float old) => (bool on, float new) { new = Neg(old) }> }"""
    with pytest.raises(ValueError, match="max_turns"):
        load(text, options={"max_turns": 10}, yes=True).run(None, {"x": 1})


def saved(folder, location="weights.bin"):
    """A model whose weight is in weights.bin, and is said to be at `location`."""
    folder.mkdir(exist_ok=True)
    model, path = layer(), folder / "model.onnx"
    expected = agree(model).run(None, {"x": np.ones((1, 1, 300), np.float32)})[0]
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = str(location)
    path.write_bytes(model.SerializeToString())
    return path, expected


def test_external_data_is_found_through_a_cache_of_links(tmp_path):
    path, expected = saved(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        os.symlink(f"../blobs/{name}", tmp_path / "snapshot" / name)
    for own in (path, tmp_path / "snapshot/model.onnx"):
        assert (
            InferenceSession(own, device="cpu").run(None, {"x": np.ones((1, 1, 300), np.float32)})[
                0
            ]
            == expected
        ).all()
    with pytest.raises(ValueError, match="open the model by its path"):
        InferenceSession(path.read_bytes(), device="cpu")


@pytest.mark.parametrize("location", ["../other/weights.bin", "absolute", "link.bin"])
def test_external_data_cannot_lie_outside(tmp_path, location):
    outside = saved(tmp_path / "other")[0].with_name("weights.bin")
    path, _ = saved(tmp_path / "model", outside if location == "absolute" else location)
    os.symlink(outside, path.with_name("link.bin"))
    with pytest.raises(ValueError, match="is outside its folder"):
        InferenceSession(path, device="cpu")


def test_a_bad_download_is_named(tmp_path):
    path, _ = saved(tmp_path)
    data, whole = path.with_name("weights.bin"), path.read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4800\n"
    for file, contents, message in [
        (data, bytes(100), "weights.bin is incomplete: it needs 4800 bytes"),
        (data, pointer, "weights.bin is a Git LFS pointer"),
        (path, whole[: len(whole) // 2], "damaged or incomplete"),
        (path, pointer, "model.onnx is a Git LFS pointer"),
        (path, b"<!DOCTYPE html>", "is a web page"),
        (path, b"", "is empty"),
    ]:
        file.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            InferenceSession(path, device="cpu")
    path.write_bytes(whole)
    data.unlink()
    with pytest.raises(FileNotFoundError, match="weights.bin is missing, but"):
        InferenceSession(path, device="cpu")


def calling(count, body):
    """A model of so many functions, each of which has a body that may call the next."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [
        f"{header} F{own} (x) => (y) {{ {body.format(f'local.F{own + 1}')} }}"
        for own in range(count)
    ]
    last = f"{header} F{count} (x) => (y) {{ y = Neg(x) }}"
    return "\n".join(["g (float x) => (float y) { y = local.F0(x) }", *functions, last])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (calling(30, "y = {0}(x)"), "limit of 24 subgraphs or function calls"),
        (calling(1, "y = local.F0(x)"), "limit of 24 subgraphs or function calls"),
        (calling(22, "h = {0}(x)  y = {0}(h)"), "limit of 250000 nodes"),
        (
            "g (float x) => (float y) { y = Neg(h)  h = Neg(y) }",
            "`h` is used, but no node makes it",
        ),
    ],
    ids=["deep", "recursive", "doubling", "cycle"],
)
def test_a_model_past_a_limit_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        load(text)
