"""Which entries of a folder hold tensors, and what each is called."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.address import natural_key
from tensorcli.core.errors import TensorError
from tensorcli.formats import recognition, table
from tensorcli.formats.base import RawOptions
from tensorcli.formats.gguf.parts import later_parts
from tensorcli.formats.safetensors.shard_index import read_weight_map
from tensorcli.formats.signatures import HEAD_BYTES, is_distributed_metadata
from tensorcli.storage.source import ByteSource, Folder, together
from tensorcli.storage.transaction import is_draft

# In the order in which they are preferred.
_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_INDEX_SUFFIXES = (".safetensors.index.json", ".bin.index.json")
_WHOLE_CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
_DISTRIBUTED = ".metadata"
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.(safetensors|bin)")


class Entry(NamedTuple):
    filename: str
    # The error, if it may hold tensors and cannot be looked at.
    found: ByteSource | Folder | TensorError
    is_subfolder: bool = False


class Contents(NamedTuple):
    # By the names that they go by, in natural order.
    entries: dict[str, Entry]
    passed_over: list[str]


def _is_distributed_checkpoint(folder: Folder) -> bool:
    found = folder.find(_DISTRIBUTED)
    if not isinstance(found, ByteSource):
        return False
    # Other programs use this name too. The files beside a damaged one identify it, and its reader reports it.
    return is_distributed_metadata(found.read(0, HEAD_BYTES)) or (
        folder.can_list and any(name.endswith(".distcp") for name in folder.names())
    )


def checkpoint_name(folder: Folder) -> str | None:
    """The file that stands for the whole folder, if it holds a model."""
    if usual := next(filter(folder.find, _INDEXES), None):
        return usual
    for suffix in _INDEX_SUFFIXES if folder.can_list else ():
        if indexes := [name for name in folder.names() if name.endswith(suffix) and name[0] != "."]:
            # Several indexes are several models, so none of them stands for the folder.
            return indexes[0] if len(indexes) == 1 else None
    if whole := next(filter(folder.find, _WHOLE_CHECKPOINTS), None):
        return whole
    return _DISTRIBUTED if _is_distributed_checkpoint(folder) else None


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


def _incomplete_shards(filenames: Iterable[str]) -> dict[str, TensorError]:
    """Shards that have no index and are not all there. They must not be mistaken for the whole model."""
    sets: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for match in filter(None, map(_SHARD.fullmatch, filenames)):
        sets[match.groups()].append(match[0])
    return {
        filename: TensorError(
            f"its checkpoint has no index, and only {len(found)} of its {int(total)} shards",
            "Write or download the checkpoint again. To read this shard alone, name its file.",
        )
        for (_, total, _), found in sets.items()
        if len(found) < int(total)
        for filename in found
    }


def _entry(folder: Folder, filename: str, raw: RawOptions) -> Entry | None:
    if filename.startswith("."):
        return None
    try:
        if (found := folder.find(filename)) is None:
            raise TensorError(f"{os.path.join(folder.label, filename)} is gone", "Run the command again.")
        if isinstance(found, Folder):
            is_plain = recognition.by_content(found) is table.FOLDER and not _is_distributed_checkpoint(found)
            return Entry(filename, found, is_plain)
        return Entry(filename, found) if recognition.is_tensor_file(found, raw) else None
    except TensorError as error:
        return Entry(filename, error)
    except OSError as error:
        return Entry(filename, recognition.unreadable(error))


def _stem(entry: Entry) -> str:
    """The name without its suffix. A folder has no suffix, unless it is a Zarr store."""
    is_folder = isinstance(entry.found, Folder) and recognition.by_content(entry.found) is table.FOLDER
    return entry.filename if is_folder else table.stem_of(entry.filename)


def contents_of(folder: Folder, raw: RawOptions) -> Contents:
    entries, passed_over = [], []
    filenames = sorted(folder.names(), key=natural_key)
    found = together(folder.is_remote, lambda filename: _entry(folder, filename, raw), filenames)
    for filename, entry in zip(filenames, found, strict=True):
        interrupts.checkpoint()
        if entry:
            entries.append(entry)
        elif not is_draft(filename):
            passed_over.append(filename)
    parts = _parts_of_others(entries)
    by_filename = {entry.filename: entry for entry in entries if entry.filename not in parts}
    by_filename |= {name: Entry(name, error) for name, error in _incomplete_shards(by_filename).items()}
    stems = {name: _stem(entry) for name, entry in by_filename.items()}
    # Files that would share a name keep their suffixes.
    claims = Counter([*stems.values(), *(name for name, stem in stems.items() if name != stem)])
    named = {(stem if claims[stem] == 1 else name): by_filename[name] for name, stem in stems.items()}
    return Contents(
        {name: named[name] for name in sorted(named, key=natural_key)},
        [name for name in passed_over if name not in parts],
    )
