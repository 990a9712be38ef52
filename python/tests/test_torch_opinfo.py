"""A fixed sample of PyTorch's OpInfo. opinfo.py runs all of it."""

import heapwise.torch
import opinfo
import pytest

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
