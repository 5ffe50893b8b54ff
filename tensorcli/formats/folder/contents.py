"""What in one folder holds tensors, and what each such entry is called."""

import os
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.address import natural_key
from tensorcli.core.errors import TensorError
from tensorcli.formats import recognition, table
from tensorcli.formats.base import RawOptions
from tensorcli.formats.gguf.parts import later_parts
from tensorcli.formats.safetensors.shard_index import read_weight_map
from tensorcli.storage.source import ByteSource, Folder, together
from tensorcli.storage.transaction import is_draft

# In the order in which they are preferred.
_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json")
_WHOLE_CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")


class Entry(NamedTuple):
    filename: str
    # The error, if it may hold tensors and cannot be looked at.
    found: ByteSource | Folder | TensorError
    is_subfolder: bool = False


class Contents(NamedTuple):
    # By the names that they go by, in natural order.
    entries: dict[str, Entry]
    passed_over: list[str]


def checkpoint_name(folder: Folder) -> str | None:
    """The file that stands for the whole folder, if it holds a model."""
    if usual := next(filter(folder.find, _INDEXES), None):
        return usual
    for suffix in _INDEX_SUFFIXES if folder.can_list else ():
        if indexes := [name for name in folder.names() if name.endswith(suffix) and name[0] != "."]:
            # Several are several models, of which none stands for the folder.
            return indexes[0] if len(indexes) == 1 else None
    return next(filter(folder.find, _WHOLE_CHECKPOINTS), None)


def shard_names(index: ByteSource | Folder | TensorError | None) -> set[str]:
    if isinstance(index, ByteSource) and index.label.endswith(_INDEX_SUFFIXES):
        # Its reader says what is wrong with a damaged one.
        with suppress(OSError, TensorError):
            return set(read_weight_map(index, "checkpoint").values())
    return set()


def _parts_of_others(entries: list[Entry]) -> set[str]:
    """The files that are read through another: shards, and all but one part of a split GGUF model."""
    found = {entry.filename: entry.found for entry in entries}
    return later_parts(found, found.get).union(*map(shard_names, found.values()))


def _entry(folder: Folder, filename: str, raw: RawOptions) -> Entry | None:
    if filename.startswith("."):
        return None
    try:
        if (found := folder.find(filename)) is None:
            raise TensorError(f"{os.path.join(folder.label, filename)} is gone", "Run the command again.")
        if isinstance(found, Folder):
            return Entry(filename, found, recognition.by_content(found) is table.FOLDER)
        return Entry(filename, found) if recognition.is_tensor_file(found, raw) else None
    except TensorError as error:
        return Entry(filename, error)
    except OSError as error:
        return Entry(filename, recognition.unreadable(error))


def contents_of(folder: Folder, raw: RawOptions) -> Contents:
    entries, passed_over = [], []
    filenames = sorted(folder.names(), key=natural_key)
    found = together(folder.is_distant, lambda filename: _entry(folder, filename, raw), filenames)
    for filename, entry in zip(filenames, found, strict=True):
        interrupts.checkpoint()
        if entry:
            entries.append(entry)
        elif not is_draft(filename):
            passed_over.append(filename)
    parts = _parts_of_others(entries)
    by_filename = {entry.filename: entry for entry in entries if entry.filename not in parts}
    stems = {name: name if entry.is_subfolder else table.stem_of(name) for name, entry in by_filename.items()}
    # Files that would share a name keep their suffixes.
    claims = Counter([*stems.values(), *(name for name, stem in stems.items() if name != stem)])
    named = {(stem if claims[stem] == 1 else name): by_filename[name] for name, stem in stems.items()}
    return Contents(
        {name: named[name] for name in sorted(named, key=natural_key)},
        [name for name in passed_over if name not in parts],
    )
