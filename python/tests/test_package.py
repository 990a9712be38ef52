"""What the package has beyond the standard."""

import ast
import graphlib
import json
import re
import sys
import threading
from pathlib import Path

import heapwise as hw
import numpy as np
import pytest
import tokenizers
import torch
from torch.nn import functional as F

ROOT = Path(__file__).parents[2]
DATA = ROOT / "models/tests/data"


def case(model, index):
    return json.loads((DATA / f"{model}.json").read_text())["cases"][index]


@pytest.mark.parametrize(
    "page",
    [
        "python/README.md",
        "docs/python.md",
        "docs/onnx.md",
        "docs/gradients.md",
        "docs/pytorch.md",
        "docs/generation.md",
    ],
)
def test_the_examples_in_the_docs_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, names)  # noqa: S102


def test_no_modules_import_each_other():
    """An import counts wherever it stands, in a function or under `TYPE_CHECKING` too."""
    root = Path(hw.__file__).parent

    def module_at(path):
        return next(
            (own for own in (path.with_suffix(".py"), path / "__init__.py") if own.exists()), None
        )

    def imported_by(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                paths = [base] if node.module else [base / own.name for own in node.names]
                yield from filter(None, map(module_at, paths))

    imports = {file: set(imported_by(file)) for file in root.rglob("*.py")}
    assert root / "_indexing.py" in imports[root / "_tensor.py"]
    graphlib.TopologicalSorter(imports).prepare()


def test_a_tensor_past_the_budget_goes_to_host_memory_unless_that_is_forbidden(device):
    if device.id == "cpu:0":
        pytest.skip("the CPU has no other memory")
    small = hw.Device(device.id, budget=8 << 20)
    x = hw.ones(1 << 22, device=small)
    assert small.memory()["host"]["in_use"] >= 16 << 20 and float(x[-1]) == 1
    with pytest.raises(MemoryError):
        hw.ones(1 << 22, device=hw.Device(device.id, budget=8 << 20, no_host_overflow=True))


def test_the_cpu_takes_a_limit_on_its_threads():
    assert float(hw.sum(hw.ones(1 << 20, device=hw.Device("cpu", threads=1)))) == 1 << 20
    with pytest.raises(ValueError):
        hw.Device("cpu", threads=0)


def test_numpy_reads_any_device(device):
    x = hw.asarray([[1, 2], [3, 4]], dtype=hw.bfloat16, device=device)
    assert np.asarray(x.T + 0.5).tolist() == [[1.5, 3.5], [2.5, 4.5]]
    assert np.from_dlpack(hw.astype(x, hw.int32), device="cpu").tolist() == [[1, 2], [3, 4]]
    assert repr(x[0]) == f"Tensor([1., 2.], dtype=bfloat16, device={device.id!r})"
    assert device.id in [info.id for info in hw.devices()]


def heads_first(function):
    return lambda *tensors: function(*(x.transpose(1, 2) for x in tensors)).transpose(1, 2)


def attend_with_all_options(q, k, v, bias, sinks):
    past, lengths = (hw.asarray(own, dtype=hw.int32, device="cpu") for own in ([4, 1], [9, 3]))
    settings = {"window": 3, "soft_cap": 1.5, "scale": 0.5}
    return hw.nn.attention(
        q, k, v, past=past, key_lengths=lengths, mask=bias, sinks=sinks, **settings
    )


def spell_out_all_options(q, k, v, bias, sinks):
    past, lengths = (torch.tensor(own).view(2, 1, 1, 1) for own in ([4, 1], [9, 3]))
    behind = past + torch.arange(3)[:, None] - torch.arange(9)
    seen = (behind >= 0) & (behind < 3) & (torch.arange(9) < lengths)
    scores = 1.5 * torch.tanh(0.5 * torch.einsum("bthw,bkhw->bhtk", q, k) / 1.5) + bias
    scores = scores.masked_fill(~seen, -torch.inf)
    weights = torch.cat([scores, sinks.view(2, 1, 1).expand(2, 2, 3, 1)], -1).softmax(-1)
    return torch.einsum("bhtk,bkhw->bthw", weights[..., :-1], v)


IMAGE, HEADS, ROW = (2, 4, 5, 6), (2, 3, 2, 8), (6,)
VOLUME = (2, 4, 3, 5, 6)
LAYERS = {
    **{
        name: (getattr(hw.nn, name), getattr(F, name), [IMAGE])
        for name in ["relu", "leaky_relu", "elu", "gelu", "sigmoid", "silu", "softplus"]
    },
    "softmax": (lambda x: hw.nn.softmax(x, 1), lambda x: x.softmax(1), [IMAGE]),
    "log_softmax": (hw.nn.log_softmax, lambda x: x.log_softmax(-1), [IMAGE]),
    "rms_norm": (hw.nn.rms_norm, lambda x, w: F.rms_norm(x, ROW, w, 1e-6), [IMAGE, ROW]),
    "layer_norm": (hw.nn.layer_norm, lambda x, w, b: F.layer_norm(x, ROW, w, b), [IMAGE, ROW, ROW]),
    "group_norm": (
        lambda x, w: hw.nn.group_norm(x, 2, w),
        lambda x, w: F.group_norm(x, 2, w),
        [IMAGE, (4,)],
    ),
    "batch_norm": (
        lambda x, m: hw.nn.batch_norm(x, m, m * m + 1),
        lambda x, m: F.batch_norm(x, m, m * m + 1),
        [IMAGE, (4,)],
    ),
    "linear": (hw.nn.linear, F.linear, [IMAGE, (3, 6), (3,)]),
    "embedding": (
        lambda x: hw.nn.embedding(x, hw.argmax(x, axis=0)),
        lambda x: x[x.argmax(0)],
        [(5, 3)],
    ),
    "attention": (hw.nn.attention, heads_first(F.scaled_dot_product_attention), [HEADS] * 3),
    "causal": (
        lambda *x: hw.nn.attention(*x, causal=True),
        heads_first(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True)),
        [HEADS] * 3,
    ),
    "attention_options": (
        attend_with_all_options,
        spell_out_all_options,
        [HEADS, (2, 9, 2, 8), (2, 9, 2, 8), (3, 9), (2,)],
    ),
    "conv": (
        lambda *x: hw.nn.conv(*x, stride=(2, 1), padding=1, groups=2),
        lambda *x: F.conv2d(*x, (2, 1), 1, 1, 2),
        [IMAGE, (6, 2, 3, 2), ROW],
    ),
    "conv1d": (
        lambda *x: hw.nn.conv(*x, dilation=2),
        lambda *x: F.conv1d(*x, dilation=2),
        [(2, 4, 9), (3, 4, 2)],
    ),
    "conv3d": (
        lambda *x: hw.nn.conv(*x, stride=(1, 2, 1), padding=1),
        lambda *x: F.conv3d(*x, stride=(1, 2, 1), padding=1),
        [VOLUME, (3, 4, 2, 3, 1)],
    ),
    "conv_transpose1d": (
        lambda *x: hw.nn.conv_transpose(*x, stride=3, output_padding=2, dilation=2),
        lambda *x: F.conv_transpose1d(*x, stride=3, output_padding=2, dilation=2),
        [(2, 4, 9), (4, 6, 5), ROW],
    ),
    "conv_transpose2d": (
        lambda *x: hw.nn.conv_transpose(*x, stride=2, padding=1, output_padding=(1, 0), groups=2),
        lambda *x: F.conv_transpose2d(*x, 2, 1, (1, 0), 2),
        [IMAGE, (4, 3, 3, 4), ROW],
    ),
    "conv_transpose3d": (
        lambda *x: hw.nn.conv_transpose(*x, stride=2, output_padding=(0, 0, 1)),
        lambda *x: F.conv_transpose3d(*x, stride=2, output_padding=(0, 0, 1)),
        [VOLUME, (4, 2, 2, 3, 1)],
    ),
    "pool3d": (
        lambda x: hw.nn.max_pool(x, (1, 2, 3)) + hw.nn.avg_pool(x, (1, 2, 3)),
        lambda x: F.max_pool3d(x, (1, 2, 3)) + F.avg_pool3d(x, (1, 2, 3)),
        [VOLUME],
    ),
    "adaptive_pools": (
        lambda x: hw.nn.adaptive_avg_pool(x, 3) * hw.nn.adaptive_max_pool(x, (3, 1)),
        lambda x: F.adaptive_avg_pool2d(x, 3) * F.adaptive_max_pool2d(x, (3, 1)),
        [IMAGE],
    ),
    "grid_sample": (
        lambda *x: hw.nn.grid_sample(*x, mode="bicubic", padding="reflection", align_corners=True),
        lambda *x: F.grid_sample(*x, "bicubic", "reflection", True),
        [IMAGE, (IMAGE[0], 3, 7, 2)],
    ),
    "bicubic": (
        lambda x: hw.nn.resize(x, (7, 4), mode="bicubic"),
        lambda x: F.interpolate(x, (7, 4), mode="bicubic"),
        [IMAGE],
    ),
    "max_pool": (lambda x: hw.nn.max_pool(x, (2, 3)), lambda x: F.max_pool2d(x, (2, 3)), [IMAGE]),
    "avg_pool": (
        lambda x: hw.nn.avg_pool(x, 3, stride=1, padding=1),
        lambda x: F.avg_pool1d(x, 3, 1, 1),
        [(2, 4, 9)],
    ),
    "resize": (
        lambda x: hw.nn.resize(x, (7, 4), mode="bilinear"),
        lambda x: F.interpolate(x, (7, 4), mode="bilinear"),
        [IMAGE],
    ),
    "pad": (
        lambda x: hw.pad(x, [(1, 0), (2, 3)], mode="reflect"),
        lambda x: F.pad(x, (2, 3, 1, 0), "reflect"),
        [IMAGE],
    ),
    "top_k": (lambda x: hw.top_k(x, 2)[0], lambda x: x.topk(2)[0], [IMAGE]),
    "scatter_add": (
        lambda x: hw.scatter_add(x, hw.argsort(x), x),
        lambda x: x.scatter_add(-1, x.argsort(), x),
        [IMAGE],
    ),
    "erf": (
        lambda x: hw.erf(x) * hw.rsqrt(hw.vector_norm(x)),
        lambda x: x.erf() * x.norm().rsqrt(),
        [IMAGE],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_with_pytorch(name):
    ours, theirs, shapes = LAYERS[name]
    operands = [
        hw.random.normal(shape, seed=seed, device="cpu") for seed, shape in enumerate(shapes)
    ]
    expected = theirs(*map(torch.from_dlpack, operands))
    torch.testing.assert_close(torch.from_dlpack(ours(*operands)), expected, rtol=1e-5, atol=1e-5)


def test_rope_turns_each_pair():
    x = hw.asarray([[[[1.0, 0.0, 0.0, 1.0]]]], device="cpu")
    frequencies, past = (
        hw.asarray([hw.pi / 4, hw.pi / 2], device="cpu"),
        hw.asarray([2], dtype=hw.int32, device="cpu"),
    )
    for positions, interleaved, expected in [
        (past, False, [0, 0, 1, -1]),
        (past[None], True, [0, 1, 0, -1]),
    ]:
        q, _ = hw.nn.rope(x, x, frequencies, positions, interleaved=interleaved)
        np.testing.assert_allclose(np.asarray(q).ravel(), expected, atol=1e-6)


def test_a_write_shows_in_no_other_tensor():
    x = hw.arange(4, device="cpu")
    view, same = x[1:], hw.reshape(x, (4,))
    x[[1, 2]] = 9
    x += 1
    view[0] = 7
    assert (x.tolist(), view.tolist(), same.tolist()) == ([1, 10, 10, 4], [7, 2, 3], [0, 1, 2, 3])


def test_compile_traces_once_for_each_form(device):
    weight, traces = hw.eye(2, device=device) * 2, []
    inner = hw.compile(lambda x: 1 - x)

    @hw.compile
    def step(x, *, power):
        traces.append(x.shape)
        return {"y": inner(x @ weight) ** power, "sums": [hw.sum(x), None]}

    results = [
        step(hw.full((rows, 2), value, device=device), power=power)
        for rows, value, power in [(1, 1.0, 2), (1, 2.0, 2), (3, 2.0, 2), (1, 2.0, 1)]
    ]
    np.testing.assert_allclose(
        [float(result["y"][0, 0]) for result in results], [1, 9, 9, -3], rtol=1e-6
    )
    assert float(results[0]["sums"][0]) == 2 and len(traces) == 3
    with pytest.raises(ValueError, match="stand-in"):
        hw.compile(float)(hw.ones((), device=device))
    with pytest.raises(ZeroDivisionError):
        hw.compile(lambda x: 1 // 0)(weight)


def test_errors_are_fitting_exceptions(tmp_path):
    x, small = hw.ones(3, device="cpu"), hw.Device("cpu", budget=1 << 20)
    for exception, words, call in [
        (ValueError, r"add\(f32\[3\], f32\[2\]\) on cpu:0", lambda: x + x[:2]),
        (ValueError, "another device", lambda: x + x.to_device(small)),
        (MemoryError, "out of memory", lambda: hw.zeros(1 << 20, device=small)),
        (IndexError, "no index 3", lambda: x[3]),
        (IndexError, "outside its axis", lambda: x[[3]].tolist()),
        (TypeError, "asarray", lambda: hw.exp([1.0])),
        (TypeError, "complex128", lambda: hw.asarray([1j])),
        (TypeError, "not a dtype", lambda: hw.zeros(1, dtype=np.float32)),
        (hw.DeviceUnavailableError, "no such backend", lambda: hw.device("metal")),
        (FileNotFoundError, "model.safetensors", lambda: hw.load(tmp_path)),
    ]:
        with pytest.raises(exception, match=words):
            call()


def test_other_threads_run_while_it_computes():
    """With no switches by the clock, the counter can run only while the GIL is given up."""
    x, ticks, done = hw.ones((1024, 1024), device="cpu"), [], threading.Event()

    def count():
        while not done.wait(0.001):
            ticks.append(None)

    interval, counter = sys.getswitchinterval(), threading.Thread(target=count)
    sys.setswitchinterval(1000)
    try:
        counter.start()
        before = len(ticks)
        assert any((x @ x).shape and len(ticks) > before for _ in range(100))
    finally:
        done.set()
        counter.join()
        sys.setswitchinterval(interval)


def test_files_of_weights(tmp_path):
    sharded, packed = (
        hw.load(DATA / name, device="cpu") for name in ["tiny-llama", "tiny-bpe.gguf"]
    )
    hw.save(tmp_path / "all.safetensors", sharded)
    again = hw.load(tmp_path / "all.safetensors", device="cpu")
    assert again.keys() == sharded.keys() and all(
        hw.all(again[name] == sharded[name]) for name in again
    )
    weight = next(x for x in packed.values() if x.dtype.name.startswith("q"))
    row = hw.ones((1, weight.shape[1]), device="cpu")
    np.testing.assert_allclose(
        hw.nn.linear(row, weight), np.asarray(weight).sum(1)[None], atol=1e-4
    )


def test_generate_gives_the_reference_tokens(device):
    expected, streamed = case("tiny-qwen3", 1), []
    model = hw.Model(DATA / "tiny-qwen3", device=device, dtype=hw.float32)
    tokens = hw.generate(model, expected["prompt_tokens"], max_tokens=8, stream=streamed.append)
    assert tokens == streamed == expected["tokens"][:8]


def test_generate_takes_text_or_turns_and_stops_at_an_exception():
    model, expected = hw.Model(DATA / "tiny-llama", device="cpu"), case("tiny-llama", 0)
    # The later tokens are bytes that are no text.
    greedy = {"max_tokens": 3, "temperature": 0, "ignore_eos": True}
    text = hw.generate(model, expected["prompt"], **greedy)
    tokenizer = tokenizers.Tokenizer.from_file(str(DATA / "tiny-llama/tokenizer.json"))
    assert text == tokenizer.decode(expected["tokens"][:3])
    assert text == hw.generate(model, [{"role": "user", "content": expected["prompt"]}], **greedy)
    with pytest.raises(ZeroDivisionError):
        hw.generate(model, "Hi", stream=lambda _: 1 // 0, **greedy)
