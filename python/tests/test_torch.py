"""PyTorch's meanings on the device. test_torch_opinfo.py has its ops."""

import copy
import gc
import io
import pickle
import random
import subprocess
import sys
from pathlib import Path

import heapwise as hw
import heapwise.torch
import pytest
import torch
from heapwise.torch import _batches, _foreach
from torch import nn
from torch.nn import functional as F

HERE = "heapwise"


@pytest.fixture(autouse=True)
def _strictly_on_the_cpu():
    heapwise.torch.set_device("cpu")
    heapwise.torch.allow_fallbacks(False)
    torch.manual_seed(0)


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)


def test_heapwise_alone_does_not_import_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import heapwise, sys; assert 'torch' not in sys.modules"],
        check=True,
    )


def test_the_import_may_come_after_a_backward_pass():
    script = """
import torch
torch.ones((), requires_grad=True).backward()
import heapwise.torch
heapwise.torch.set_device("cpu")
torch.ones((), requires_grad=True, device="heapwise").exp().backward()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def view_of(x, rng):
    axis = rng.randrange(x.ndim) if x.ndim else None
    choices = [lambda: x, x.detach, lambda: x.unsqueeze(0), x.flatten, x.clone, x.contiguous]
    if axis is not None and x.numel():
        start = rng.randrange(x.size(axis))
        choices += [
            lambda: x.transpose(axis, 0),
            lambda: x.select(axis, start),
            lambda: x.movedim(axis, 0)[start :: rng.randint(1, 2)],
            lambda: x.diagonal() if x.ndim > 1 else x.unfold(0, 1, 2),
            lambda: x * 2,
        ] * 2
    return rng.choice(choices)()


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.float64])
def test_random_views_see_each_others_writes(dtype):
    heapwise.torch.allow_fallbacks(dtype is torch.float64)

    def run(seed, device):
        rng, tensors = random.Random(seed), [torch.arange(60).view(3, 4, 5).to(device, dtype)]
        for _ in range(25):
            x = view_of(rng.choice(tensors), rng)
            write = rng.choice(
                [x.add_, x.fill_, lambda n, x=x: x.copy_(torch.full(x.shape, n)), lambda _: None]
            )
            write(rng.randrange(9))
            tensors += [x] if x.ndim < 8 else []
        return tensors

    with pytest.warns() if dtype is torch.float64 else torch.no_grad():
        heapwise.torch._fallback._warned.clear()
        for seed in range(40):
            close(run(seed, HERE), run(seed, "cpu"))


@pytest.mark.filterwarnings("ignore::heapwise.torch.FallbackWarning")
def test_dtypes_promote_as_on_the_cpu():
    heapwise.torch.allow_fallbacks(True)
    dtypes = [
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int16,
        torch.int64,
        torch.half,
        torch.bfloat16,
        torch.float,
        torch.double,
    ]
    tensors = [torch.tensor(values).to(dtype) for dtype in dtypes for values in ([3, 1], 2)]
    for a in tensors:
        for b in [*tensors, True, 3, 300, 2.5]:
            for op in [torch.add, torch.mul, torch.div, torch.lt]:
                expected = op(a, b)
                close(op(a.to(HERE), b.to(HERE) if torch.is_tensor(b) else b), expected, 1e-2)
                if torch.is_tensor(b) and b.ndim == 0:
                    close(op(a.to(HERE), b), expected, 1e-2)


def test_f64_is_never_narrowed_and_each_fallback_is_counted():
    x = torch.tensor([1 + 2**-40], dtype=torch.float64, device=HERE)
    with pytest.raises(NotImplementedError, match="aten.cos would run on the host"):
        x.cos()
    heapwise.torch.allow_fallbacks(True)
    before = heapwise.torch.fallbacks().get("aten.nextafter", 0)
    heapwise.torch._fallback._warned.clear()
    with pytest.warns(heapwise.torch.FallbackWarning, match="aten.nextafter") as caught:
        assert x.nextafter(x).nextafter(x).item() == 1 + 2**-40
    assert (len(caught), heapwise.torch.fallbacks()["aten.nextafter"]) == (1, before + 2)


def test_mistakes_raise_what_pytorch_raises():
    x = torch.ones(2, 3, device=HERE)
    for error, words, call in [
        (RuntimeError, "cannot be multiplied", lambda: x @ x),
        (RuntimeError, "same device", lambda: x + torch.ones(3)),
        (RuntimeError, "can't be cast", lambda: x.long().div_(2)),
        (RuntimeError, "broadcast shape", lambda: x[0].add_(x)),
        (RuntimeError, "single memory location", lambda: x[:1].expand(2, 3).add_(x)),
        (RuntimeError, "a process has one", lambda: x.to("heapwise:1")),
        (IndexError, "out of range", lambda: x.sum(2)),
        (IndexError, "index", lambda: x[torch.tensor([2], device=HERE)].cpu()),
    ]:
        with pytest.raises(error, match=words):
            call()
    close(x, torch.ones(2, 3))
    x[:1].expand(2, 3).zero_()
    assert x.sum(1).tolist() == [0, 3]


def test_resizing_keeps_the_elements_and_the_views():
    x = torch.arange(3.0, device=HERE)
    view = x[1:]
    x.resize_(5)[2:] = 7
    assert (x.tolist(), view.tolist()) == ([0, 1, 7, 7, 7], [1, 7])
    assert x.view(torch.int32).cpu().equal(x.cpu().view(torch.int32))


def test_tied_weights_and_views_survive_moves_copies_and_files():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5), nn.BatchNorm1d(5))
    model[1].weight = model[0].weight
    model.register_buffer("row", torch.randn(2, 3).bfloat16())
    expected = copy.deepcopy(model.state_dict())
    model.to(HERE)
    assert model[1].weight is model[0].weight and model[0].weight.device.type == HERE
    assert model[1].bias.data_ptr() != model[2].bias.data_ptr()

    def saved(state, **options):
        torch.save(state, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **options)

    state = model.state_dict() | {"view": model.row[1]}
    close(saved(model.state_dict(), map_location="cpu"), expected)
    close(pickle.loads(pickle.dumps(model)).state_dict(), expected)
    for other in [
        saved(state),
        copy.deepcopy(state),
        saved(saved(state, map_location="cpu"), map_location=HERE),
    ]:
        close(other, state)
        other["view"].zero_()
        assert other["row"].device.type == HERE and not other["row"][1].any() and model.row[1].any()


def test_seeds_repeat_and_checkpoints_draw_the_same_again(device):
    heapwise.torch.set_device(device)

    def draws(seed):
        torch.manual_seed(seed)
        return torch.stack([torch.rand(4000, device=HERE), torch.randn(4000, device=HERE)]).cpu()

    assert draws(1).equal(draws(1)) and not draws(1).equal(draws(2))
    close(
        torch.stack([draws(1).mean(1), draws(1).std(1)]),
        torch.tensor([[0.5, 0], [12**-0.5, 1]]),
        0.05,
    )
    x = torch.ones(4000, device=HERE, requires_grad=True)
    dropped = torch.utils.checkpoint.checkpoint(F.dropout, x, 0.75, use_reentrant=False)
    dropped.sum().backward()
    assert x.grad.equal(dropped) and abs(dropped.mean().item() - 1) < 0.1


def test_samplers_follow_their_distributions():
    x, weights = torch.empty(20000, device=HERE), torch.tensor([0.0, 1, 0, 3], device=HERE)
    for values, mean, deviation in [
        (x.clone().exponential_(2), 0.5, 0.5),
        (x.clone().bernoulli_(0.2), 0.2, 0.4),
        (x.clone().uniform_(1, 2), 1.5, 12**-0.5),
        (x.clone().random_(3, 5), 3.5, 0.5),
        (torch.normal(x.zero_() + 1, 2.0), 1, 2),
        (nn.init.trunc_normal_(x.clone(), a=0, b=9), 0.798, 0.603),
        (weights.multinomial(20000, True), 2.5, 0.866),
        (weights.expand(20000, 4).multinomial(1), 2.5, 0.866),
    ]:
        close(
            torch.stack(torch.std_mean(values.float())), torch.tensor([deviation, mean * 1.0]), 0.03
        )
    order = torch.randperm(50, device=HERE).tolist()
    assert order != sorted(order) == list(range(50))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.lstm, self.gru = nn.LSTM(8, 8, batch_first=True), nn.GRU(8, 4, batch_first=True)

    def forward(self, x):
        tokens = self.encoder(self.image(x).flatten(2).mT)
        return self.gru(self.lstm(tokens)[0])[0][:, -1]


def trained(model, device, optimiser, steps=3):
    model, noise = copy.deepcopy(model).to(device), torch.Generator().manual_seed(0)
    own, losses = optimiser(model.parameters()), []
    for _ in range(steps):
        x = torch.randn(4, 3, 6, 6, generator=noise).to(device)
        loss = F.cross_entropy(model(x), torch.arange(4, device=device))
        own.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        own.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def test_a_model_trains_as_on_the_cpu(device):
    heapwise.torch.set_device(device)
    model, optimiser = Mixed(), lambda own: torch.optim.SGD(own, 0.5)
    close(trained(model, HERE, optimiser, 2), trained(model, "cpu", optimiser, 2))


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {"eps": 1e-3}),
        (torch.optim.Adam, {"eps": 1e-3, "amsgrad": True, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
    ],
)
def test_optimisers(kind, options, is_fused):
    model, optimiser = (
        Mixed(),
        lambda own: kind(own, 0.02, weight_decay=0.1, fused=is_fused, **options),
    )
    close(trained(model, HERE, optimiser), trained(model, "cpu", optimiser))


@pytest.mark.filterwarnings("ignore::heapwise.torch.FallbackWarning")
def test_autocast_and_a_scaler_that_skips_an_overflow():
    # The scaler inverts its scale in f64.
    heapwise.torch.allow_fallbacks(True)
    layer, x = nn.Linear(8, 8).to(HERE), torch.randn(4, 8, device=HERE)
    optimiser, scaler = (
        torch.optim.SGD(layer.parameters(), 0.1),
        torch.amp.GradScaler(HERE, 2.0**30, backoff_factor=2**-24),
    )
    for is_skipped in [True, False]:
        before = layer.weight.clone()
        with torch.autocast(HERE):
            hidden = layer(x)
            loss = hidden.softmax(1)[0, 0]
        assert (hidden.dtype, loss.dtype) == (torch.float16, torch.float32)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        assert (layer.weight.equal(before), scaler.get_scale()) == (is_skipped, 64)
    close(layer.weight, before - 0.1 * layer.weight.grad)


def test_attention_reaches_the_fused_kernel():
    q = torch.randn(1, 2, 64, 8, device=HERE)
    with hw.profile("cpu") as kernels:
        F.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert {own.step for own in kernels} == {"attention"}


def test_a_loader_has_workers_and_pins():
    x = torch.ones(2, device=HERE)
    loader = torch.utils.data.DataLoader(torch.arange(8.0), 2, num_workers=2, pin_memory=True)
    total = sum(x * batch.to(HERE, non_blocking=True) for batch in loader)
    assert total.to("cpu", non_blocking=True).tolist() == [12, 16]


def test_memory_comes_back_and_a_clone_keeps_no_more_than_itself():
    heapwise.torch.set_device(hw.Device("cpu", budget=64 << 20))
    x = torch.ones(1 << 20, device=HERE)
    assert (
        torch.heapwise.memory_allocated() == 4 << 20
        and torch.heapwise.mem_get_info()[1] == 64 << 20
    )
    x = x[:2].clone()
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(1 << 25, device=HERE)
    gc.collect()
    torch.heapwise.empty_cache()
    torch.heapwise.synchronize()
    assert torch.heapwise.memory_reserved() < 4096 and x.tolist() == [1, 1]


def test_a_model_of_twice_the_budget_trains(device):
    if device.id == "cpu:0":
        pytest.skip("the CPU has no other memory")
    heapwise.torch.set_device(hw.Device(device.id, budget=8 << 20))
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(108, 512), *(nn.Linear(512, 512) for _ in range(16))
    )
    optimiser = lambda own: torch.optim.SGD(own, 0.1, momentum=0.9)
    close(trained(model, HERE, optimiser, 2), trained(model, "cpu", optimiser, 2))
    assert torch.heapwise.max_memory_reserved() <= 8 << 20


@pytest.mark.parametrize("backend", ["gloo", "nccl", ""])
def test_processes_train_as_one(tmp_path, backend):
    # NCCL wants a GPU for each process.
    size = min(2, torch.cuda.device_count()) if backend == "nccl" else 2
    if size == 0:
        pytest.skip("PyTorch has no CUDA")
    script = Path(__file__).with_name("torch_ddp.py")
    command = [sys.executable, script, tmp_path / "store", backend, str(size)]
    processes = [subprocess.Popen([*command, str(rank)]) for rank in range(size)]
    try:
        assert [own.wait(300) for own in processes] == [0] * size
    finally:
        for own in processes:
            own.kill()


def test_an_exception_in_a_hook_reaches_the_caller_of_backward():
    x = torch.ones(3, device=HERE, requires_grad=True)
    hooked = x * 2
    hooked.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        hooked.sum().backward()
    x.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_printing_and_the_accelerator_module():
    assert "[0.5000, 2.0000], device='heapwise:0'" in repr(torch.tensor([0.5, 2], device=HERE))
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_allocated() == torch.heapwise.memory_allocated()


@pytest.mark.parametrize("pool", [F.fractional_max_pool2d, F.fractional_max_pool3d])
def test_fractional_pools_with_given_samples(pool):
    rank = 2 if pool is F.fractional_max_pool2d else 3
    x, samples = torch.randn(2, 3, *[9, 12, 7][:rank]), torch.rand(2, 3, rank)

    def run(device):
        leaf, shifts = x.to(device, copy=True).requires_grad_(), samples.to(device)
        results = pool(leaf, 2, [5, 4, 3][:rank], return_indices=True, _random_samples=shifts)
        return results, torch.autograd.grad(results[0].square().sum(), leaf)

    close(run(HERE), run("cpu"))


def test_complex_numbers_and_spectra_stay_on_the_device(device):
    heapwise.torch.set_device(device)

    def run(x):
        spectrum = torch.fft.rfft(x)
        spectrum[:, 1] *= 2j
        spectrum.conj().imag[0] += 1
        return torch.fft.irfft(spectrum.conj() / (1 + spectrum.abs()), 74), spectrum.mH

    x = torch.randn(2, 74)
    close(run(x.to(HERE)), run(x))


def test_an_encoder_with_padding_in_inference_mode():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.inference_mode():
        expected = model(x, src_key_padding_mask=padding)
        close(model.to(HERE)(x.to(HERE), src_key_padding_mask=padding.to(HERE)), expected)


@pytest.mark.parametrize("op", _foreach.KERNELS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_an_op_on_lists_gives_what_it_does_on_the_cpu(op, dtype, monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_BYTES", 16)
    if dtype is torch.int32 and any(word in op.name() for word in ("div", "sqrt", "lerp")):
        dtype = torch.bfloat16
    numbers = [2, 3, 4] if dtype is torch.int32 else [0.25, 0.75, 3]

    def outcome(device):
        torch.manual_seed(0)
        tensor = lambda *shape: (torch.rand(shape) * 9 + 1).to(device, dtype)
        makers = {
            "List[Tensor]": lambda: [tensor(2, 3).t(), tensor(), tensor(5)],
            "List[number]": lambda: numbers,
            "number": lambda: numbers[1],
            "Tensor": lambda: torch.tensor(numbers) if "addc" in op.name() else tensor(),
        }
        given = {own.name: makers[str(own.type)]() for own in op._schema.arguments}
        first, *rest = given.values()
        options = {"alpha": rest.pop()} if "alpha" in given else {}
        versions = [x._version for x in first]
        results = op(first, *rest, **options)
        return results, first, [x._version > old for x, old in zip(first, versions, strict=True)]

    close(
        outcome(HERE), outcome("cpu"), 2 * torch.finfo(dtype).eps if dtype.is_floating_point else 0
    )


def test_lists_whose_tensors_meet_are_taken_in_order():
    def outcome(device):
        x, y = (torch.arange(4.0).to(device) for _ in range(2))
        torch._foreach_add_([x, y, x], [y, x, y], alpha=2)
        torch._foreach_mul_([x[:2], x[1:]], 3)
        torch._foreach_sub_([y.view(2, 2)], [x.view(2, 2).t()])
        torch._foreach_add_([x.view(2, 2).t(), x], [y.view(2, 2), y])
        square = y.view(2, 2).clone()
        x += torch.stack(torch._foreach_sub([square], [square.t()])).flatten()
        return x, y

    close(outcome(HERE), outcome("cpu"))


def test_an_optimiser_takes_one_kernel_for_each_weight(monkeypatch):
    monkeypatch.setattr(_batches, "_steady", {})
    weights = [torch.ones(n, device=HERE).half().requires_grad_() for n in range(1, 6)]
    optimiser = torch.optim.SGD(weights, 0.5, momentum=0.5)
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimiser.step()
    for rate, expected in [(0.5, -0.25), (0.25, -0.6875)]:
        optimiser.param_groups[0]["lr"] = rate
        with hw.profile(heapwise.torch._state.device()) as kernels:
            optimiser.step()
        assert len(kernels) == len(weights)
        close(weights[0].detach(), torch.tensor([expected]).half())


class Meddling(torch.optim.Optimizer):
    """Between its ops on lists, it reads, copies, overwrites and reorders their tensors."""

    def step(self, rng):
        lists = [list(group["params"]) for group in self.param_groups]

        def act(own, other):
            x = rng.choice(own)
            actions = [
                lambda: torch._foreach_mul_(own, rng.choice([0.5, -1.0, 0.0])),
                lambda: torch._foreach_add_(own, other, alpha=rng.choice([1, 2])),
                lambda: torch._foreach_lerp_(own, other[::-1], [0.25, 0.75, 0.5]),
                lambda: torch._foreach_sub_(own[1:], other[:2]),
                lambda: lists.append(torch._foreach_neg(own)),
                lambda: lists.append([y.clone() for y in own]),
                lambda: torch._foreach_mul_(other, x[0].sign()),
                lambda: x[1:].fill_(3),
                x.zero_,
            ]
            rng.choice(actions + 2 * actions[:2])()

        for _ in range(12):
            act(rng.choice(lists), rng.choice(lists))
        return lists


@pytest.mark.parametrize("most_bytes", [1, 1 << 20])
def test_ops_on_lists_that_wait_for_the_end_of_a_step_keep_their_order(most_bytes, monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_BYTES", most_bytes)

    def outcome(device, seed):
        groups = torch.arange(24.0).view(2, 3, 4)
        groups = [{"params": [x.clone().to(device) for x in own]} for own in groups]
        return Meddling(groups, {}).step(random.Random(seed))

    for seed in range(30):
        close(outcome(HERE, seed), outcome("cpu", seed))


def test_a_step_that_runs_out_of_memory_half_way_loses_no_update(monkeypatch):
    monkeypatch.setattr(_batches, "_MOST_BYTES", 1)
    weights = [torch.ones(2, device=HERE, requires_grad=True) for _ in range(3)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    run, refusals = _batches._run, iter([False, True])

    def refusing(*args):
        if next(refusals, False):
            raise MemoryError("refused")
        return run(*args)

    monkeypatch.setattr(_batches, "_run", refusing)
    with pytest.raises(torch.OutOfMemoryError):
        torch.optim.SGD(weights, 0.25).step()
    assert [weight.tolist() for weight in weights] == [[0.75] * 2] * 3


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("ignored", [-100, 2])
def test_cross_entropy_has_two_derivatives(reduction, ignored):
    def outcome(device):
        logits = torch.linspace(-9, 9, 20).cos().view(4, 5).to(device).requires_grad_()
        targets = torch.tensor([0, ignored, 4, 1], device=device)
        loss = F.cross_entropy(logits, targets, reduction=reduction, ignore_index=ignored)
        (once,) = torch.autograd.grad(loss.square().sum(), logits, retain_graph=True)
        (again,) = torch.autograd.grad(loss.square().sum(), logits, create_graph=True)
        return loss, once, torch.autograd.grad(again.square().sum(), logits)

    close(outcome(HERE), outcome("cpu"))


def test_cross_entropy_reports_a_bad_target_and_works_under_torch_func():
    logits = torch.randn(2, 3)
    for bad in [-1, 3]:
        with pytest.raises(IndexError):
            F.cross_entropy(logits.to(HERE), torch.tensor([0, bad], device=HERE)).item()
    slope = torch.func.grad(lambda x: F.cross_entropy(x, torch.tensor([0, 2], device=x.device)))
    close(slope(logits.to(HERE)), slope(logits))


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_backward_pass_of_16_bit_attention_runs_no_forward_one(device, is_masked):
    heapwise.torch.set_device(device)
    qkv, mask = torch.randn(3, 2, 2, 70, 16).half(), torch.rand(70, 70) < 0.8

    def loss_of(qkv):
        options = {"attn_mask": mask.to(qkv.device)} if is_masked else {"is_causal": True}
        return F.scaled_dot_product_attention(*qkv, **options).square().sum()

    ours, theirs = qkv.to(HERE).requires_grad_(), qkv.float().requires_grad_()
    loss = loss_of(ours)
    with hw.profile(device) as kernels:
        loss.backward()
    assert kernels and "attention" not in {own.step for own in kernels}
    loss_of(theirs).backward()
    close(ours.grad.float(), theirs.grad, 2e-2)


def test_a_backward_pass_may_follow_a_change_of_device():
    norm, x = nn.LayerNorm(6), torch.randn(3, 6)

    def gradient(kind, between=lambda: None):
        own = x.to(kind).requires_grad_()
        loss = copy.deepcopy(norm).to(kind)(own).cumsum(1).square().sum()
        between()
        return torch.autograd.grad(loss, own)

    other = hw.Device("cpu", threads=1)
    close(gradient(HERE, lambda: heapwise.torch.set_device(other)), gradient("cpu"))
    close(gradient(HERE), gradient("cpu"))
