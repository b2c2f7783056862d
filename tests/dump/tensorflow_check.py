"""Checks a dump of a real trace through TensorFlow's schema, against sums taken from the trace itself."""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorflow.core.protobuf import bfc_memory_map_pb2

TRACE = "bench/traces/moe_train.csv.gz"


def live_before(event):
    live = {}
    with gzip.open(TRACE, "rt") as file:
        for number, row in enumerate(list(csv.DictReader(file))[:event], start=1):
            if row["action"] == "alloc":
                live[row["id"]] = (int(row["bytes"]), row["op"], int(row["step"]), number)
            else:
                del live[row["id"]]
    return sorted(live.values())


def check_dump(bfc, folder):
    path = folder / "dump.pb"
    options = "limit=640MiB,name=GPU_0_bfc"
    run = subprocess.run([bfc, "replay", TRACE, "--json", "--options", options, "--dump", path], capture_output=True)
    assert run.returncode == 3, run
    event = json.loads(run.stdout)["oom"]["event"]
    dump = bfc_memory_map_pb2.MemoryDump.FromString(path.read_bytes())

    live = [chunk for chunk in dump.chunk if chunk.in_use]
    assert sorted((c.requested_size, c.op_name, c.step_id, c.action_count) for c in live) == live_before(event)
    assert dump.allocator_name == "GPU_0_bfc"
    assert [summary.bin for summary in dump.bin_summary] == list(range(21))
    in_use = sum(chunk.size for chunk in live)
    assert dump.stats.bytes_in_use == in_use == sum(summary.total_bytes_in_use for summary in dump.bin_summary)
    assert (dump.snap_shot[-1].action_count, dump.snap_shot[-1].size) == (event, in_use)
    print(f"TensorFlow's schema read {len(dump.chunk)} chunks and {len(dump.snap_shot)} snapshots")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check_dump(sys.argv[1], Path(scratch))
