"""Labels by nn.Module and optimizer step.

The hooks are PyTorch's global ones, so a model can still be copied and pickled. Labels belong to a thread, and
autograd runs a GPU's backward pass on threads of its own. So each node of the graph gets a hook that sets the label
on whichever thread runs it. Autograd numbers a thread's nodes in order, which tells the module that made each one.
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from bfc._labels import Pushed, current_step, set_step

# The number of the nodes that add a gradient to a leaf. Each runs straight after the node that feeds it.
_LEAF = 2**64 - 1


class _Backward(threading.local):
    """The label of the node that this thread is running. It also covers the sums that follow the node."""

    pushed: Pushed | None = None
    outer_step = 0
    task = -1


_backward = _Backward()


def _leave_node(*_: object) -> None:
    if _backward.pushed is not None:
        _backward.pushed.end()
        _backward.pushed = None
        set_step(_backward.outer_step)


class _EndOfBackward:
    """Autograd calls this when it is done, and only drops it if it fails."""

    def __call__(self) -> None:
        _leave_node()

    __del__ = __call__


def _enter_node(name: str, step: int, _gradients: object) -> None:
    _leave_node()
    if (task := torch._C._current_graph_task_id()) != _backward.task:
        _backward.task = task
        torch.autograd.Variable._execution_engine.queue_callback(_EndOfBackward())
    _backward.pushed, _backward.outer_step = Pushed(name), current_step()
    set_step(step)


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif dataclasses.is_dataclass(value):
        yield from _tensors([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def _label_graph(output: object, starts: list[int], names: list[str]) -> None:
    """The nodes from number `starts[i]` on were made by the module `names[i]`."""
    step = current_step()
    hooks = {name: functools.partial(_enter_node, f"{name} (backward)", step) for name in set(names)}
    pending: list[Any] = list({tensor.grad_fn for tensor in _tensors(output)} - {None})
    seen, ours = set(pending), {}
    while pending:
        node = pending.pop()
        if not starts[0] <= (number := node._sequence_nr()) < _LEAF:
            continue
        node.register_prehook(hooks[names[bisect.bisect_right(starts, number) - 1]])
        ours[number] = node
        parents = {parent for parent, _ in node.next_functions if parent is not None} - seen
        pending += parents
        seen |= parents
    if ours:
        # Autograd runs the oldest last, and what it runs next is not this call's.
        ours[min(ours)].register_hook(_leave_node)


class _Forward(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[torch.nn.Module, str, Pushed]] = []
        self.starts: list[int] = []
        self.names: list[str] = []
        self.optimizer: Pushed | None = None

    def note_owner(self) -> None:
        self.starts.append(torch.autograd._get_sequence_nr())
        self.names.append(self.open[-1][1])


class ModuleLabels:
    """What `label_modules` returns. The labels end at `remove`, at the end of a `with`, or with the model."""

    def __init__(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
        root = type(model).__name__
        # By identity, since a module may define == and be unhashable.
        self._names = {
            id(module): (weakref.ref(module), f"{root}.{path}" if path else root)
            for path, module in model.named_modules()
        }
        self._thread = _Forward()
        self._hooks = []
        if optimizer is not None:
            self._hooks += [
                optimizer.register_step_pre_hook(self._enter_step),
                optimizer.register_step_post_hook(self._leave_step),
            ]
            set_step(current_step() or 1)
        self._hooks += [
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ]
        self._model = weakref.ref(model, lambda _: self.remove())

    def _enter(self, module: torch.nn.Module, _inputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        known = self._names.get(id(module))
        if known is None or known[0]() is not module:
            return
        thread = self._thread
        # PyTorch skips the closing hooks after a KeyboardInterrupt.
        if module is self._model() and any(entered is module for entered, _, _ in thread.open):
            self._close_all()
        thread.open.append((module, known[1], Pushed(known[1])))
        thread.note_owner()

    def _leave(self, module: torch.nn.Module, _inputs: object, output: object) -> None:
        if torch.compiler.is_compiling():
            return
        thread = self._thread
        if not thread.open or thread.open[-1][0] is not module:
            return
        thread.open.pop()[2].end()
        if thread.open:
            thread.note_owner()
            return
        starts, names, thread.starts, thread.names = thread.starts, thread.names, [], []
        _label_graph(output, starts, names)

    def _close_all(self) -> None:
        thread = self._thread
        while thread.open:
            thread.open.pop()[2].end()
        thread.starts, thread.names = [], []

    def _end_optimizer_label(self) -> None:
        if self._thread.optimizer is not None:
            self._thread.optimizer.end()

    def _enter_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
        # The last step's is still there if it raised.
        self._end_optimizer_label()
        self._thread.optimizer = Pushed(f"{type(optimizer).__name__}.step")

    def _leave_step(self, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
        self._end_optimizer_label()
        set_step(current_step() + 1)

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._close_all()
        self._end_optimizer_label()

    def __enter__(self) -> ModuleLabels:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def label_modules(model: torch.nn.Module, optimizer: torch.optim.Optimizer | None = None) -> ModuleLabels:
    """Labels allocations as `Model.layers.0.linear`, `Model.layers.0.linear (backward)` or `Adam.step`.

    With an optimizer, this thread's step starts at 1, or where `bfc.set_step` left it, and counts its steps.
    """
    return ModuleLabels(model, optimizer)
