"""Each thread's labels and step.

The library keeps a stack of labels for each thread, and can pop only the top one. Generators and asyncio tasks end
their labels in any order, so this module mirrors that stack, and can remove a label from the middle of it.
"""

import contextlib
import threading
from collections.abc import Iterator

from bfc._errors import check
from bfc._native import integer, library


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.labels: list[ActiveLabel] = []
        self.step = 0


_thread = _ThreadState()


class ActiveLabel:
    """A label that holds on this thread until `end`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a label must be text, not {type(name).__name__}")
        self._name = name.replace("\0", "\ufffd").encode(errors="replace")
        self._push()

    def _push(self) -> None:
        check(library().bfc_push_label(self._name))
        _thread.labels.append(self)

    def end(self) -> None:
        """Removes this label, and leaves those pushed after it in force.

        Does nothing if the label has already ended, or if it belongs to another thread.
        """
        labels = _thread.labels
        if self not in labels:
            return
        later = []
        while True:
            library().bfc_pop_label()
            if (top := labels.pop()) is self:
                break
            later.append(top)
        for active in reversed(later):
            active._push()


def current_step() -> int:
    return _thread.step


def set_step(step: int) -> None:
    """Sets this thread's step, such as the number of the training iteration."""
    _thread.step = integer(step, "a step")
    library().bfc_set_step(_thread.step)


@contextlib.contextmanager
def label(name: str, step: int | None = None) -> Iterator[None]:
    """Names the owner of what this thread allocates, from any allocator. The innermost wins. Also a decorator."""
    outer_step = _thread.step
    active = ActiveLabel(name)
    try:
        if step is not None:
            set_step(step)
        yield
    finally:
        active.end()
        if step is not None:
            set_step(outer_step)
