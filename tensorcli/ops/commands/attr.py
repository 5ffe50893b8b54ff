"""`attr`: listing, setting and deleting attributes."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from tensorcli.core.address import STDIO
from tensorcli.core.axes import as_text
from tensorcli.core.dtypes import DType, dtype_name, is_float, is_integer, native
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import LIMIT_ATTRS, MARK_ATTRS, held_as
from tensorcli.core.misspellings import nearest_hint, no_such_path
from tensorcli.core.nodes import LinkNode, Node, TensorNode
from tensorcli.core.urls import refuse_url
from tensorcli.formats import recognition
from tensorcli.formats.base import NO_RAW_OPTIONS
from tensorcli.ops.reports.inspection import GroupInfo
from tensorcli.ops.select.addresses import addresses_of
from tensorcli.ops.select.matching import Match, match_in
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import WriteSettings
from tensorcli.ops.write.several import SeveralFiles
from tensorcli.storage.locations import locate

_TEXT_ATTRS = ("units", "long_name", "standard_name", "calendar")
_COUNTS = {
    "_FillValue": 1,
    "valid_min": 1,
    "valid_max": 1,
    "valid_range": 2,
    "actual_range": 2,
    "scale_factor": 1,
    "add_offset": 1,
}


def _objects(match: Match) -> list[Node]:
    """The objects that the address itself names. The contents of a group are not included."""
    if match.index_text is not None:
        raise TensorError(f"attributes belong to all of {match.address}", "Leave the index out.")
    if match.kind == "group" and match.separator == "/":
        return match.nodes[:1]
    return [node for node in match.nodes if not isinstance(node, LinkNode)]


def listed(work: Workspace, text: str) -> list[GroupInfo]:
    nodes = [node for match in work.select(text).matches for node in _objects(match)]
    return [GroupInfo(node.address, node.name, node.portable_attrs()) for node in nodes]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _numbers(key: str, text: str, dtype: DType) -> Any:
    """One number, or several with commas between."""
    numbers = None
    with suppress(ValueError, OverflowError):
        words = text.strip().removeprefix("[").removesuffix("]").split(",")
        parsed = [int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in words]
        numbers = held_as(np.array(parsed), native(dtype))
    if numbers is None or len(numbers) != _COUNTS.get(key, len(numbers)):
        wanted = {1: "one number", 2: "two numbers"}.get(_COUNTS.get(key, 0), "numbers")
        raise TensorError(
            f"{key} must be {wanted} of the type {dtype_name(dtype)}, and '{text}' is not",
            "To give an attribute another type, add --delete for it too.",
        )
    return numbers[0] if len(numbers) == 1 else numbers


def _is_real(dtype: DType) -> bool:
    return is_integer(dtype) or is_float(dtype)


def _typed(node: Node, key: str, text: str, old: Any) -> Any:
    """Parse an attribute's new value in the right type. `old` is None for a new attribute."""
    if key in _TEXT_ATTRS or as_text(old) is not None:
        return text
    if old is not None and _is_real(dtype := np.asarray(old).dtype):
        return _numbers(key, text, dtype)
    if old is not None:
        if np.asarray(value := _parsed(text)).dtype.kind != np.asarray(old).dtype.kind.replace("O", "U"):
            raise TensorError(
                f"'{text}' is not of the type that {key} has", "To replace it, add --delete for it too."
            )
        return value
    # `actual_range` is in real values, so for packed data it does not take the stored type.
    is_packed = not node.attrs().keys().isdisjoint({"scale_factor", "add_offset"})
    is_stored = key in (*MARK_ATTRS, *LIMIT_ATTRS) or (key == "actual_range" and not is_packed)
    if is_stored and isinstance(node, TensorNode) and node.dtype is not None:
        return _numbers(key, text, node.dtype) if _is_real(node.dtype) else text
    if key in _COUNTS:
        return _numbers(key, text, np.dtype(np.float64))
    return text if (value := _parsed(text)) is None or isinstance(value, dict) else value


def _require_editable(path: str) -> None:
    if path == STDIO or (source := locate(path)) is None:
        raise no_such_path(path).about(path)
    with concerning(path):
        found = recognition.input_format(source, NO_RAW_OPTIONS)
    if not (found.writer and found.holds.layouts) or found.is_folder or found.makes_folder:
        raise TensorError(
            f"{path} is {found.title}, whose attributes attr cannot change",
            "It takes HDF5, netCDF-4 and safetensors. Copy the file to one of those first.",
        )


def edit(
    work: Workspace, text: str, settings: Mapping[str, str], deleted: Sequence[str], writing: WriteSettings
) -> list[str]:
    """Set and delete attributes, and return the objects' addresses. Deleting a key also forgets its type."""
    refuse_url(text)
    changed, unseen, known = [], set(deleted), set[str]()
    # In one order for every run, so that two runs never wait for each other's locks.
    by_file = {os.path.realpath(address.file): address for address in addresses_of(text)}
    with ExitStack() as cleanup:
        files = SeveralFiles(work, writing, cleanup)
        for _, address in sorted(by_file.items()):
            _require_editable(address.file)
            with files.drafting(address.file) as target:
                sink = target.sink
                assert sink.existing is not None
                for node in _objects(match_in(sink.existing.as_stored(), address)):
                    with concerning(node.address):
                        old = node.attrs()
                        kept = {key: value for key, value in old.items() if key not in deleted}
                        values = {
                            key: value if sink.holds.only_text else _typed(node, key, value, kept.get(key))
                            for key, value in settings.items()
                        }
                        sink.edit_attrs(node, values, deleted)
                    unseen -= old.keys() | settings.keys()
                    known |= old.keys()
                    changed.append(node.address)
        for key in sorted(unseen):
            raise TensorError(
                f"{text} has no attribute '{key}'", nearest_hint(key, list(known)) or "List them with attr."
            )
        files.commit()
    return changed
