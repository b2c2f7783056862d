"""Step time and peak memory beside PyTorch's allocators, a process for each, in turns. Fails if a loss differs."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

ALLOCATORS = {
    "cpu": ["stock", "bfc", "bfc-labels"],
    "cuda": ["stock", "expandable", "bfc", "bfc-labels", "bfc-mem-pool"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=ALLOCATORS, default="cpu")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args()
    flags = [f"--{name}={getattr(arguments, name)}" for name in ("device", "clock", "steps", "batch")]

    # The model is there in a checkout, and beside this file in the GPU bundle.
    examples = Path(__file__).resolve().parent / "../../examples/python"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(examples), os.environ.get("PYTHONPATH")]))

    runs = {name: [] for name in ALLOCATORS[arguments.device]}
    for round_number in range(arguments.rounds):
        for name in list(runs)[:: -1 if round_number % 2 else 1]:
            command = [sys.executable, Path(__file__).with_name("train_once.py"), name, *flags]
            runs[name].append(json.loads(subprocess.check_output(command)))

    memory = "Peak RSS" if arguments.device == "cpu" else "Peak reserved"
    print(f"| Allocator | Step | Ratio to stock (range) | {memory} | Losses |\n| --- | --- | --- | --- | --- |")
    all_same = True
    for name, results in runs.items():
        step = statistics.median(result["step_seconds"] for result in results)
        ratios = [a["step_seconds"] / b["step_seconds"] for a, b in zip(results, runs["stock"], strict=True)]
        peak = statistics.median(result["peak_bytes"] for result in results)
        same = all(result["losses"] == runs["stock"][0]["losses"] for result in results)
        all_same &= same
        print(
            f"| {name} | {step * 1000:.1f} ms | {statistics.median(ratios):.2f} ({min(ratios):.2f} to "
            f"{max(ratios):.2f}) | {peak / 2**20:.0f} MiB | {'identical' if same else 'DIFFERENT'} |"
        )
    return 0 if all_same else 1


if __name__ == "__main__":
    sys.exit(main())
