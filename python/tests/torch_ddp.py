"""One process under DistributedDataParallel. It takes a store's file, a backend, the world's size and its rank."""

import os
import socket
import sys

import heapwise.torch
import torch
import torch.distributed as dist
from torch import nn

os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
(store, backend), (size, rank) = sys.argv[1:3], map(int, sys.argv[3:])
heapwise.torch.set_device(f"cuda:{rank}" if backend == "nccl" else "cpu")
heapwise.torch.allow_fallbacks(False)
dist.init_process_group(backend or None, f"file://{store}", world_size=size, rank=rank)


def trained(seed, wrap, rows):
    torch.manual_seed(seed)
    model = wrap(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).to("heapwise"))
    optimiser, x = torch.optim.SGD(model.parameters(), 0.1), torch.arange(32.0).sin().view(8, 4)
    for _ in range(3):
        optimiser.zero_grad()
        model(x[rows].to("heapwise")).square().mean().backward()
        optimiser.step()
    return [own.cpu() for own in model.parameters()]


alone = trained(0, lambda model: model, slice(None))
for as_views in [False, True]:
    wrap = lambda model, own=as_views: nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=own
    )
    torch.testing.assert_close(trained(rank, wrap, slice(rank, None, size)), alone)
parts = [torch.empty(1, device="heapwise") for _ in range(size)]
dist.all_gather(parts, torch.full((1,), rank + 1.0, device="heapwise"), async_op=True).wait()
assert torch.cat(parts).tolist() == [1, 2][:size]
dist.barrier()
dist.destroy_process_group()
