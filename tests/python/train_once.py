"""Trains the example's transformer under one allocator, alone or under torchrun, and prints a line of JSON."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import time

import torch
from transformer import Transformer, train_step


def peak_rss():
    # getrusage would include the peak of the process that started this one.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM:"))


def train(arguments):
    allocator, device = arguments.allocator, arguments.device
    scope = contextlib.nullcontext()
    if allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    if allocator.startswith("bfc"):
        import bfc

        if allocator == "bfc-mem-pool":
            scope = torch.cuda.use_mem_pool(bfc.torch.mem_pool())
        else:
            bfc.torch.install(device)
    if device == "cuda":
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
    rank = int(os.environ.get("RANK", 0))
    clock = time.process_time if arguments.clock == "cpu" else time.perf_counter
    losses, seconds = [], []
    with scope:
        torch.manual_seed(0)
        model = Transformer().to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        if allocator == "bfc-labels":
            bfc.torch.label_modules(model, optimizer)
        if "RANK" in os.environ:
            torch.distributed.init_process_group("gloo")
            model = torch.nn.parallel.DistributedDataParallel(model)
        torch.manual_seed(1 + rank)
        for step in range(arguments.steps):
            start = clock()
            # Batches of several sizes, as with text of varying length.
            losses.append(train_step(model, optimizer, arguments.batch * (4 - step % 3) // 4))
            seconds.append(clock() - start)

    result = {"rank": rank, "losses": losses, "step_seconds": statistics.fmean(seconds[len(seconds) // 4 :])}
    if allocator.startswith("bfc"):
        stats = bfc.torch.allocator(device).stats()
        result |= {"allocations": stats.num_allocs, "peak_bytes": stats.peak_pool_bytes}
    if device == "cpu":
        result["peak_bytes"] = peak_rss()
    elif allocator not in ("bfc", "bfc-labels"):
        result["peak_bytes"] = torch.cuda.max_memory_reserved()
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("allocator", choices=["stock", "expandable", "bfc", "bfc-labels", "bfc-mem-pool"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--clock", default="wall")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--batch", type=int, default=4)
    # One write, so that ranks do not mix their lines.
    sys.stdout.write(json.dumps(train(parser.parse_args())) + "\n")
