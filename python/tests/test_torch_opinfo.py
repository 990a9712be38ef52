"""A fixed sample of PyTorch's OpInfo. opinfo.py runs all of it."""

import os
import re
from pathlib import Path

import heapwise.torch
import opinfo
import pytest
import torch
from heapwise.torch import _dispatch, _foreach, _optimisers, _storage
from heapwise.torch._decompositions import DECOMPOSITIONS, WRITERS
from heapwise.torch._lowerings import LOWERINGS

NAMES = sorted(opinfo.ENTRIES)

pytestmark = pytest.mark.filterwarnings("ignore")


def surprises(device, names, samples):
    heapwise.torch.set_device(device)
    heapwise.torch.allow_fallbacks(True)
    pairs = [(name, stage) for name in names for stage in opinfo.stages(name)]
    assert pairs
    listed, found = opinfo.listed(), {pair: opinfo.outcome(*pair, samples) for pair in pairs}
    return {pair: own for pair, own in found.items() if own[0] != listed.get(pair, "agrees")}


def test_every_fourth_entry_on_the_cpu():
    assert surprises("cpu", NAMES[::4], 100) == {}


def test_a_few_entries_on_each_device(device):
    names = [
        "addmm",
        "cummax",
        "index_put",
        "nn.functional.conv1d",
        "scatter_reduce.amax",
        "unfold",
    ]
    assert surprises(device, names, 3) == {}


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the page is of PyTorch 2.13")
def test_the_manual_lists_the_ops():
    """`HEAPWISE_BLESS=1` writes the table."""
    page, start = Path(__file__).parents[2] / "docs/pytorch.md", "| Runs as | Ops |\n|---|---|\n"
    names = lambda ops: {op.overloadpacket.__name__ for op in ops if op.namespace == "aten"}
    kernels = _dispatch.kernels(_optimisers.KERNELS)
    lowered = names([*LOWERINGS, *_foreach.KERNELS])
    composed = names([*DECOMPOSITIONS, *WRITERS, *_optimisers.KERNELS]) & names(kernels) - lowered
    hosted = set(re.findall(r"aten\.(\w+)", Path(opinfo.__file__).with_suffix(".txt").read_text()))
    rows = {
        "The engine's ops": lowered | {"scaled_dot_product_attention"},
        "Other ops of PyTorch's, on the device": composed,
        "PyTorch's own kernel, on the host": hosted
        - names([*kernels, *_storage.KERNELS, *_storage.VIEWS]),
    }
    table = "".join(f"| {how} | `{'` `'.join(sorted(ops))}` |\n" for how, ops in rows.items())
    if os.environ.get("HEAPWISE_BLESS"):
        page.write_text(page.read_text().partition(start)[0] + start + table)
    assert page.read_text().partition(start)[2] == table
