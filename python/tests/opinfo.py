#!/usr/bin/env python3
"""Holds the PyTorch device to the CPU on every entry of PyTorch's OpInfo, and on its gradients.

It fails unless each outcome is the one in opinfo.txt, where an entry that agrees has no line. That list is
of eager f32. In another dtype, or compiled, it fails only where a result newly differs. Needs expecttest.
"""

import argparse
import collections
import random
import sys
import warnings
from pathlib import Path
from unittest import mock

import heapwise.torch
import torch
from heapwise.torch._state import Seeds
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

ENTRIES = {op.full_name: op for op in op_db}
TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
#: The in-place and `out=` forms run on so many samples.
WRITTEN_SAMPLES = 3


def listed():
    """The outcome of each name and stage that does not agree."""
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return {tuple(row[:2]): row[2] for row in map(str.split, lines) if row and row[0] != "#"}


def stages(name, dtype=torch.float32):
    op = ENTRIES[name]
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    return ["forward", "gradient"][: (dtype in op.supported_dtypes("cpu")) * (1 + has_gradient)]


def moved(x, device):
    """A copy with the same strides, over a copy of the whole storage."""
    if isinstance(x, (str, torch.device)) and str(x) == "cpu":
        return device
    if not isinstance(x, torch.Tensor):
        return x
    if x.layout is not torch.strided:
        return x.detach().to(device)
    whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
    view = whole.as_strided(x.shape, x.stride(), x.storage_offset())
    return view.detach().requires_grad_(x.requires_grad)


def forward(op, call, sample, args, kwargs, writes):
    results = [call(*args, **kwargs)]
    if writes and op.supports_out and isinstance(results[0], (torch.Tensor, tuple)):
        out = tree_map_only(torch.Tensor, lambda x: x.new_empty(0), results[0])
        op(*args, **kwargs, out=out if isinstance(out, torch.Tensor) else tuple(out))
        results.append(out)
    can_update = op.inplace_variant and not sample.broadcasts_input
    if writes and can_update and results[0].dtype is args[0].dtype:
        op.inplace_variant(*args, **kwargs)
    return results, args


def gradient(op, call, sample, args, kwargs, writes):
    def varying(tree):
        return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]

    results = varying(sample.output_process_fn_grad(call(*args, **kwargs)))
    noise = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(x.shape, generator=noise).to(x.dtype).to(x.device) for x in results]
    return results and torch.autograd.grad(
        results, varying((args, kwargs)), cotangents, allow_unused=True
    )


def run(op, stage, sample, device, is_compiled, writes):
    args, kwargs = tree_map(
        lambda x: moved(x, device), ((sample.input, *sample.args), sample.kwargs)
    )
    if op.name == "tensor_split":
        # Its indices must stay on the CPU.
        args = (args[0], *sample.args)
    call = op
    if is_compiled:
        torch.compiler.reset()
        call = torch.compile(lambda *args, **kwargs: op.op(*args, **kwargs), backend="heapwise")
    return (forward if stage == "forward" else gradient)(op, call, sample, args, kwargs, writes)


def on_the_cpu(op, stage, sample, writes):
    """`None` if PyTorch itself refuses."""
    try:
        return run(op, stage, sample, "cpu", False, writes)
    except Exception:  # noqa: BLE001
        return None


def assert_agrees(actual, wanted, tolerance):
    """With no tolerance, only shapes and dtypes count."""
    options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    for a, b in zip(tree_leaves(actual), tree_leaves(wanted), strict=True):
        if isinstance(b, torch.Tensor):
            assert (a.shape, a.dtype) == (b.shape, b.dtype), (
                f"{a.shape} {a.dtype}, not {b.shape} {b.dtype}"
            )
            if tolerance:
                torch.testing.assert_close(a.cpu(), b, **options)
        elif isinstance(b, (float, complex)):
            torch.testing.assert_close(a, b, **options)
        else:
            assert a == b or b in ("cpu", torch.device("cpu")), f"{a}, not {b}"


def outcome(name, stage, most_samples, dtype=torch.float32, is_compiled=False):
    """One of "agrees", "random", "host", "raises", "differs" and "untested", and some words on it."""
    torch.manual_seed(0)
    op, before = ENTRIES[name], heapwise.torch.fallbacks()
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=stage == "gradient"))
    if len(samples) > most_samples:
        samples = random.Random(0).sample(samples, most_samples)
    count, is_random = 0, "empty" in name or name.startswith("resize")
    for sample in samples:
        writes = count < WRITTEN_SAMPLES and not is_compiled
        wanted = on_the_cpu(op, stage, sample, writes)
        if wanted is None and writes:
            wanted = on_the_cpu(op, stage, sample, writes := False)
        if wanted is None:
            continue
        try:
            with mock.patch.object(Seeds, "next", autospec=True, side_effect=Seeds.next) as draws:
                actual = run(op, stage, sample, "heapwise", is_compiled, writes)
        except Exception as error:  # noqa: BLE001
            return "raises", f"{type(error).__name__}: {error}"
        is_arbitrary = draws.called or "empty" in name or name.startswith("resize")
        count, is_random = count + 1, is_random or is_arbitrary
        try:
            assert_agrees(actual, wanted, None if is_arbitrary else TOLERANCES.get(dtype, 1e-4))
        except (AssertionError, ValueError) as error:
            return "differs", f"{error} on {sample.summary()}"
    if hosted := [
        own for own, calls in heapwise.torch.fallbacks().items() if calls != before.get(own)
    ]:
        return "host", ", ".join(sorted(hosted))
    if count == 0:
        return "untested", "the CPU gives no result"
    return ("random", "only shapes and dtypes can be compared") if is_random else ("agrees", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu, cuda, vulkan or wgpu")
    parser.add_argument("names", nargs="*", help="only these entries")
    parser.add_argument(
        "--samples", type=int, default=100, help="the most of each entry, drawn by a seed"
    )
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--compiled", action="store_true")
    given = parser.parse_intermixed_args()
    heapwise.torch.set_device(given.device)
    is_listed = given.dtype is torch.float32 and not given.compiled
    known, counts, surprises = listed(), collections.Counter(), 0
    for name in given.names or sorted(ENTRIES):
        for stage in stages(name, given.dtype):
            found, words = outcome(name, stage, given.samples, given.dtype, given.compiled)
            counts[stage, found] += 1
            if found != known.get((name, stage), "agrees"):
                surprises += is_listed or found == "differs"
                print(name, stage, found, " ".join(words.split())[:400], flush=True)
    for (stage, found), count in sorted(counts.items()):
        print(f"# {stage}: {count} {found}")
    return 1 if surprises else 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main())
