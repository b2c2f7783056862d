"""What the Python tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import bfc

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/python"
MiB = 1 << 20

# Runs a test on the present examples, and on the frozen copy of the first release's.
each_release = pytest.mark.parametrize(
    "examples", [EXAMPLES, ROOT / "tests/compat/v1/examples/python"], ids=["now", "v1"]
)


def run(*arguments, python=sys.executable, **variables):
    """Runs Python, which must succeed, and returns what it printed."""
    done = subprocess.run([python, *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(code, **keywords):
    return run("-c", textwrap.dedent(code), **keywords)


def owners(source):
    """Bytes by label."""
    return {owner["name"]: owner["bytes"] for owner in bfc.explain(source).data["dumps"][0]["owners"]}


def chunk_at(pool, address):
    chunks = bfc.explain(pool, chunks=True).data["dumps"][0]["chunks"]
    return next(chunk for chunk in chunks if chunk["address"] == address)
