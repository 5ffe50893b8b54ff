"""What every Python function does: make its own run context, and accept arrays in place of addresses."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tensorcli.cli.keywords import JobSettings
from tensorcli.core.address import join_name, normal_name
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import EXTENSION_FLOATS, named, native
from tensorcli.core.errors import TensorError, TensorWarning
from tensorcli.core.nodes import Container, GroupNode, Storage, TensorNode
from tensorcli.core.tensor import InMemory
from tensorcli.core.urls import conceal
from tensorcli.formats.base import FlatContainer, PlainTensorNode
from tensorcli.ops.context import RunContext
from tensorcli.ops.workspace import Workspace


def _from_torch(torch: Any, tensor: Any, label: str) -> Any:
    if tensor.device.type != "cpu":
        raise TensorError(f"{label} is on the device {tensor.device}", "Pass its .cpu().")
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise TensorError(f"{label} is sparse or quantized", "Pass its .to_dense() or .dequantize().")
    tensor, name = tensor.detach().resolve_conj().resolve_neg(), str(tensor.dtype).removeprefix("torch.")
    if name not in EXTENSION_FLOATS:
        return tensor.numpy()
    return tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8).numpy().view(named(name))


def _as_array(value: Any, label: str) -> HostArray:
    if hasattr(value, "filled") and np.any(value.mask):
        raise TensorError(f"{label} has masked values", "Say what they stand for, with .filled(numpy.nan).")
    # A program that has a torch tensor has imported torch.
    torch = sys.modules.get("torch")
    try:
        array = np.asarray(_from_torch(torch, value, label) if torch and torch.is_tensor(value) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = f"{label} is no array: {str(error).rstrip('.')}"
        raise TensorError(cause, "Pass an array, or a dict of them.") from error
    if array.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in array.flat):
        what = type(value).__name__
        raise TensorError(
            f"{label} is a {what} that holds no numbers or text", "Pass an array, or a dict of them."
        )
    # Any subclass is dropped, and the caller's array cannot be changed through this view.
    view = array.astype(native(array.dtype), copy=False).view()
    view.flags.writeable = False
    return view


def nested(value: Any) -> Any:
    """What a model returns, as one array or as dicts of them. A list that is no array is numbered."""
    if isinstance(value, Mapping):
        return {key: nested(item) for key, item in value.items() if item is not None}
    # A model's cache of keys and values is a class of its own, which goes through its layers.
    is_array = hasattr(value, "__array__") or hasattr(value, "shape")
    is_list = isinstance(value, Sized) and isinstance(value, Iterable) and not is_array
    if not is_list or isinstance(value, str | bytes | bytearray | Set):
        return value
    with suppress(TensorError):
        return _as_array(value, "")
    items = list(map(nested, value))
    if not any(item is None or isinstance(item, dict) for item in items):
        with suppress(TensorError):
            # Each on its own, since NumPy cannot take a bfloat16 tensor or one that has a gradient.
            return _as_array([_as_array(item, "") for item in items], "")
    return {str(at): item for at, item in enumerate(items) if item is not None}


def _flattened(group: str, values: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = join_name(group, normal_name(str(key)))
        yield from _flattened(name, value) if isinstance(value, Mapping) else [(name, value)]


class _Arrays(FlatContainer):
    is_in_memory = True

    def __init__(self, label: str, values: Any) -> None:
        super().__init__(label)
        values = nested(values)
        self.has_names = isinstance(values, Mapping)
        nodes: dict[str, TensorNode] = {}
        for name, value in _flattened("", values) if self.has_names else [("values", values)]:
            if not name or name in nodes:
                raise TensorError(
                    f"{label} has the name '{name}' twice, or an empty one", "Give each its own."
                )
            array = _as_array(value, self.address_of(name))
            nodes[name] = PlainTensorNode(self, name, InMemory(array), array.dtype, Storage("memory"))
            if array.dtype.kind == "O":
                # As in the files that `load` gives such arrays from.
                nodes[name].type_name = "string"
        self.list_tensors(nodes, in_creation_order=True)

    def find(self, name: str) -> GroupNode | TensorNode | None:
        return super().find(name) if self.has_names else self.tensors["values"]


def container_of(label: str, values: Any) -> Container:
    """Of one array, or of nested dicts, lists and tuples of them, each of which is a group."""
    return _Arrays(label, values)


@contextmanager
def job(settings: JobSettings, inputs: int, notes: dict[str, None] | None = None) -> Iterator[Workspace]:
    """Run one job. Errors raise TensorError. Each note is a TensorWarning, and is added to `notes`."""
    notes = {} if notes is None else notes
    if max(settings.reading.numbered, default=0) >= inputs:
        raise TensorError(f"an option is for an input beyond the {inputs} given", "N= counts them from 1.")
    with RunContext(settings.run, on_note=notes.setdefault) as run:
        try:
            with run.workspace(settings.reading) as work:
                yield work
        except Exception as error:
            if (explained := run.explain(error)) is None or explained is error:
                raise
            raise explained from error
    for text in notes:
        warnings.warn(text, TensorWarning, stacklevel=_caller_depth())


def _caller_depth() -> int:
    """The `stacklevel` of the program's own line, as seen from `job`."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next(
        (at for at, name in enumerate(modules, 1) if not name.startswith(("tensorcli.", "contextlib"))), 1
    )


def address_for(work: Workspace, number: int, label: str, value: Any) -> str:
    """Text and paths are addresses already. Arrays get `label` as theirs, for this job."""
    if isinstance(value, str | os.PathLike):
        return conceal(os.fsdecode(value))
    work.files.adopt(container_of(label, value), work.reading.describe(number).raw)
    return label
