#!/usr/bin/env python3
"""Splits an MLP's weights over processes, and adds their results with torch.distributed.

Each process keeps a share of the inner units. The all-reduce works on heapwise's own memory,
through DLPack. Under `torchrun`, on any number of machines, it takes its rank from there.
"""

import argparse
import os
import tempfile
from pathlib import Path

import heapwise as hw
import torch
import torch.distributed as dist

TOKENS, WIDTH, INNER = 8, 256, 1024


def mlp(x: hw.Tensor, up: hw.Tensor, down: hw.Tensor) -> hw.Tensor:
    return hw.nn.linear(hw.nn.gelu(hw.nn.linear(x, up)), down)


def work(rank: int, processes: int, backend: str, meeting: str) -> None:
    local = int(os.environ.get("LOCAL_RANK", rank))
    device = f"cuda:{local}" if backend == "cuda" else "cpu"
    if backend == "cuda":
        torch.cuda.set_device(local)
    dist.init_process_group(
        "nccl" if backend == "cuda" else "gloo", meeting, rank=rank, world_size=processes
    )

    # A real model would read only its own share from a file.
    x, up, down = (
        hw.random.normal(shape, seed=seed, device="cpu") / shape[1] ** 0.5
        for seed, shape in enumerate([(TOKENS, WIDTH), (INNER, WIDTH), (WIDTH, INNER)])
    )
    units = slice(rank * INNER // processes, (rank + 1) * INNER // processes)
    share = mlp(*(part.to_device(device) for part in (x, up[units], down[:, units])))

    total = torch.from_dlpack(share)
    dist.all_reduce(total)
    joined = hw.from_dlpack(total)

    error = float(hw.max(abs(joined.to_device("cpu") - mlp(x, up, down))))
    dist.destroy_process_group()
    if not error < 1e-5:
        raise SystemExit(f"rank {rank} is wrong by {error}")
    print(f"rank {rank} of {processes} on {device} agrees with the whole to {error:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int, default=2, help="on CUDA, each needs its own GPU")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        work(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), arguments.device, "env://")
        return
    with tempfile.TemporaryDirectory() as folder:
        shared = arguments.processes, arguments.device, Path(folder, "meeting").as_uri()
        torch.multiprocessing.spawn(work, shared, arguments.processes)


if __name__ == "__main__":
    main()
