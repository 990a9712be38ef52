"""The backend of `torch.compile`."""

import copy

import heapwise as hw
import heapwise.torch
import pytest
import torch
from heapwise.torch._compile import segment
from torch import nn
from torch.nn import functional as F

either_kind = pytest.mark.parametrize("kind", ["heapwise", "cpu"])


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """Has an entry for each program that is traced, which is `None` if a lowering refused."""
    heapwise.torch.set_device("cpu")
    heapwise.torch.allow_fallbacks(False)
    torch.manual_seed(0)
    torch.compiler.reset()
    made, program = [], segment.Program

    def noted(*args):
        made.append(None)
        made[-1] = program(*args)
        return made[-1]

    monkeypatch.setattr(segment, "Program", noted)
    return made


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)


def compiled(function, **options):
    return torch.compile(function, backend="heapwise", fullgraph=True, **options)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8)
        )
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, x):
        tokens = self.image(x).flatten(2).mT
        q, k, v = self.qkv(self.norm(tokens)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(
            F.gelu(mixed + tokens).mean(1), torch.arange(len(x), device=x.device)
        )


def assert_trains(kind, batches, **options):
    theirs = Block()
    ours = copy.deepcopy(theirs).to(kind)
    step = compiled(ours, **options)
    for x in batches:
        losses = step(x.to(kind)), theirs(x)
        close(*losses)
        for loss in losses:
            loss.backward()
        close([own.grad for own in ours.parameters()], [own.grad for own in theirs.parameters()])
        close(ours.state_dict(), theirs.state_dict())


def test_each_pass_is_one_program(device, traces):
    heapwise.torch.set_device(device)
    assert_trains("heapwise", torch.randn(2, 4, 3, 8, 8))
    assert len(traces) == 2 and all(traces)


def test_tensors_on_the_cpu_are_shared(traces):
    assert_trains("cpu", torch.randn(2, 4, 3, 8, 8))
    assert traces and all(traces)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA")
def test_tensors_on_cuda_are_shared(traces):
    def function(x, weight):
        return (x @ weight).tanh().sum(1)

    operands = torch.randn(5, 8, device="cuda"), torch.randn(8, 3, device="cuda")
    result = torch.compile(function, backend="heapwise")(*operands)
    torch.testing.assert_close(result, function(*operands))
    assert len(traces) == 1


def test_one_trace_serves_every_length(traces):
    assert_trains("heapwise", [torch.randn(batch, 3, 8, 8) for batch in (5, 2, 7)], dynamic=True)
    assert len(traces) == 2 and all(traces)


def test_a_length_past_the_bound_is_traced_again(traces):
    function = lambda x: (x[1:] - x[:-1]).reshape(-1) / x.shape[0]
    ours = compiled(function, dynamic=True)
    for x in (torch.randn(length, 3) for length in (9, 200, 900, 5)):
        close(ours(x.to("heapwise")), function(x))
    assert len(traces) == 2 and all(traces)


def test_a_chain_is_one_kernel():
    x, function = (
        torch.randn(9, 5, device="heapwise"),
        compiled(lambda x: (x.T.sin() * 2 + 1).relu()),
    )
    function(x)
    with hw.profile("cpu") as kernels:
        result = function(x)
    assert len(kernels) == 1 and result.stride() == (1, 5)


@either_kind
def test_writes_to_inputs_and_views_of_them(kind):
    def function(x, cache):
        cache[1:, ::2] += x.sum()
        doubled = x * 2
        return cache.T[1], doubled, doubled[1:], x * 2, x.clone()

    def run(function, kind):
        x, cache = torch.arange(4.0, device=kind), torch.zeros(3, 4, device=kind)
        results = function(x, cache)
        for number, result in enumerate(results, 1):
            result += 10**number
        return results, x, cache

    close(run(compiled(function), kind), run(function, "cpu"))


@either_kind
def test_the_backward_pass_sees_a_buffer_as_it_was_before_its_update(kind):
    def function(x, scale, other):
        product = x * scale.clone().view(2, 2).t() * other.half().float()
        old = scale.clone()
        scale.copy_(other.view(4) + 1)
        other.copy_(old.view(2, 2))
        return product.sum()

    def run(function, kind):
        x = torch.ones(2, 2, device=kind, requires_grad=True)
        buffers = torch.arange(4.0, device=kind), torch.full((2, 2), 3.0, device=kind)
        (function(x, *buffers) + function(x, *buffers)).backward()
        return x.grad, buffers, [own._version > 0 for own in buffers]

    close(run(compiled(function), kind), run(function, "cpu"))


@either_kind
def test_ops_with_no_lowering_run_between_programs(kind, traces):
    def function(x):
        middle = (x.T * 2).kthvalue(2, 0).values
        return middle.exp().as_strided((2, 2), (1, 1), 1) + 1

    x = torch.randn(4, 5)
    close(compiled(function)(x.to(kind)), function(x))
    assert len(traces) == 3 and all(traces)


def test_a_shape_that_depends_on_data():
    function, x = lambda x: (x[x > 0] * 2).sum() + x.cos(), torch.randn(9)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        close(compiled(function)(x.to("heapwise")), function(x))


def test_dropout_draws_anew_and_follows_the_seed():
    x, function = (
        torch.ones(999, device="heapwise", requires_grad=True),
        compiled(lambda x: F.dropout(x, 0.5)),
    )
    first, second = function(x), function(x)
    first.sum().backward()
    assert x.grad.equal(first) and not first.equal(second)
    torch.manual_seed(0)
    assert function(x).equal(first)


def test_autocast():
    layer, x = nn.Linear(8, 8).to("heapwise"), torch.randn(4, 8, device="heapwise")
    with torch.autocast("heapwise", torch.bfloat16):
        close(compiled(layer)(x), layer(x))
        assert compiled(layer)(x).dtype is torch.bfloat16


def test_a_graph_break_does_not_lead_dynamo_into_the_kernels(traces):
    def function(x):
        return x.exp() + x.sum().item() + x.tolist()[0]

    x, seen = torch.randn(3), torch._dynamo.utils.counters["frames"]
    seen.clear()
    close(torch.compile(function, backend="heapwise")(x.to("heapwise")), function(x))
    ours = seen["total"]
    seen.clear()
    torch.compiler.reset()
    torch.compile(function, backend="eager")(x)
    assert ours == seen["total"] > 0


@pytest.mark.parametrize(
    ("shape", "resize"),
    [
        ((2, 3, 4, 5), lambda x: F.interpolate(x, scale_factor=2)),
        (
            (2, 3, 4, 5),
            lambda x: F.interpolate(x, size=(7, 3), mode="bilinear", align_corners=True),
        ),
        ((2, 3, 4, 5), lambda x: F.interpolate(x, scale_factor=1.7, mode="bicubic")),
        ((2, 3, 9, 8), lambda x: F.interpolate(x, size=4, mode="bilinear", antialias=True)),
        ((2, 3, 5), lambda x: F.interpolate(x, scale_factor=1.5, mode="nearest-exact")),
        ((1, 2, 3, 4, 2), lambda x: F.interpolate(x, scale_factor=2, mode="trilinear")),
    ],
)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_resize_stays_one_op(shape, resize, is_dynamic, monkeypatch):
    seen, evaluate = [], segment.evaluate
    monkeypatch.setattr(segment, "evaluate", lambda *args: seen.append(args[0]) or evaluate(*args))

    def outcome(function, device):
        x = torch.linspace(-1, 1, torch.Size(shape).numel()).sin().view(shape).to(device)
        result = function(x.requires_grad_())
        return result, torch.autograd.grad(result.square().sum(), x)

    close(outcome(compiled(resize, dynamic=is_dynamic), "heapwise"), outcome(resize, "cpu"))
    assert torch.ops.heapwise.resize.default in [node.target for node in seen]


def test_the_backward_pass_gets_no_view_widened_copy_or_index_of_a_pool():
    def loss_of(x, weight, targets):
        logits = F.max_pool2d(x, 2).flatten(1) @ weight.t()
        return F.cross_entropy(logits.float(), targets)

    x, weight, saved = torch.randn(3, 2, 4, 4).half(), torch.randn(50, 8).half(), []
    ours = [own.to("heapwise").requires_grad_() for own in (x, weight)]
    theirs = [own.float().requires_grad_() for own in (x, weight)]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = compiled(loss_of)(*ours, torch.arange(3, device="heapwise"))
    loss.backward()
    loss_of(*theirs, torch.arange(3)).backward()
    assert {own.dtype for own in saved if own.numel() > 3} == {torch.float16}
    assert all(own.is_contiguous() for own in saved)
    for own, their in zip(ours, theirs, strict=True):
        torch.testing.assert_close(own.grad.float().cpu(), their.grad, rtol=1e-2, atol=1e-2)
