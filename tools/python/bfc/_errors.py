"""Turns the C ABI's error codes into exceptions.

The library keeps the last error for each thread, so read it on the thread that made the call, before any other call.
"""

import re
from pathlib import Path

from bfc._native import library

# The error codes of bfc.h that are handled specially.
INVALID = 1
OUT_OF_MEMORY = 2
DAMAGED = 4


class OutOfMemoryError(MemoryError):
    """A request failed. The message is the diagnosis."""

    __module__ = "bfc"

    @property
    def verdict(self) -> str:
        """`too_large`, `full`, `device_refused` or `fragmented`; `unknown` if a pool could not be made."""
        return verdict_named_by(self) or "unknown"

    @property
    def dump_path(self) -> Path | None:
        """This failure's dump, if one was written."""
        return dump_named_by(self)


def verdict_named_by(error: BaseException) -> str | None:
    found = re.search(r" is out of memory \((\w+)\): cannot allocate ", str(error))
    return found[1] if found else None


def dump_named_by(error: BaseException) -> Path | None:
    """The dump that an error's message names.

    It parses the message, because nothing else survives when an error passes through PyTorch or between processes.
    """
    found = re.search(r"^Dump: (.+?)(?: ; (?:Dump|No dump): .*)?$", str(error), re.MULTILINE)
    return Path(found[1]) if found else None


def last_error() -> Exception:
    code = library().bfc_last_error_code()
    kind = ValueError if code == INVALID else OutOfMemoryError if code == OUT_OF_MEMORY else RuntimeError
    return kind(library().bfc_last_error().decode(errors="replace"))


def check(code: int) -> None:
    if code != 0:
        raise last_error()
