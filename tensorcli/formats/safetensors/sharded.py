"""Writing a sharded checkpoint: safetensors files of a limited size, and the index that lists them."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import count

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Container, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import Holds, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, tensor_specs
from tensorcli.formats.safetensors.header import Entry
from tensorcli.formats.safetensors.shard_index import read_weight_map
from tensorcli.formats.safetensors.writer import (
    SafetensorsDraft,
    carried_metadata,
    entry_for,
    refusal,
    with_layouts,
)
from tensorcli.storage.journal import Journal
from tensorcli.storage.local import LocalFile
from tensorcli.storage.transaction import Transaction

_SUFFIX = ".safetensors.index.json"


def _split(entries: Mapping[str, Entry], limit: int) -> list[dict[str, Entry]]:
    """Split tensors into shards, in order. One that is larger than the limit gets a shard to itself."""
    shards: list[dict[str, Entry]] = [{}]
    size = 0
    for name, entry in entries.items():
        if shards[-1] and size + entry.size > limit:
            shards.append({})
            size = 0
        shards[-1][name] = entry
        size += entry.size
    return shards


class Writer(FileSink):
    def __init__(
        self, title: str, holds: Holds, transaction: Transaction, existing: Container | None
    ) -> None:
        super().__init__(title, holds, transaction, existing)
        self._folder, self._index_name = os.path.split(transaction.target)
        self._journal = Journal(transaction.hidden_path("journal"))
        # What a writer that was killed left behind.
        self._journal.settle(keep=self._listed)
        self._remove([transaction.hidden_path("index")])
        if existing is not None:
            raise TensorError(
                f"{self.path} is the index of a sharded checkpoint, which cannot be written to",
                "Name the shard that holds the tensor, or replace the whole checkpoint with --overwrite.",
            )
        if os.path.islink(self.path):
            raise TensorError(
                f"{self.path} is a symlink, so its shards would not lie beside it", "Write to a new folder."
            )
        is_usual = self._index_name.lower().endswith(_SUFFIX)
        self._stem = self._index_name[: -len(_SUFFIX)] if is_usual else self._index_name
        self._shards: list[dict[str, Entry]] = []
        self._filenames: list[str] = []
        self._drafts: dict[str, SafetensorsDraft] = {}

    def refusal(self, spec: TensorSpec) -> str | None:
        return refusal(spec)

    def _path(self, filename: str) -> str:
        return os.path.join(self._folder, filename)

    def _label(self, filename: str) -> str:
        return os.path.join(os.path.dirname(self.path), filename)

    def _shard_names(self, version: int = 0) -> list[str]:
        stem, total = f"{self._stem}-v{version}" if version else self._stem, len(self._shards)
        return [f"{stem}-{number:05}-of-{total:05}.safetensors" for number in range(1, total + 1)]

    def _taken(self, filenames: Sequence[str]) -> list[str]:
        return [name for name in filenames if os.path.lexists(self._path(name))]

    def _listed(self) -> set[str]:
        """The files that the index names now."""
        with suppress(TensorError, FileNotFoundError):
            return set(read_weight_map(LocalFile(self.transaction.target), "safetensors").values())
        return set()

    def _old_shards(self) -> set[str]:
        """The files of the checkpoint that is being replaced. Others that its index lists may be shared."""
        pattern = re.compile(rf"{re.escape(self._stem)}(-v\d+)?-\d+-of-\d+\.safetensors")
        return set(filter(pattern.fullmatch, self._listed()))

    def _choose_filenames(self) -> list[str]:
        if self._taken([single := f"{self._stem}.safetensors"]):
            raise TensorError(
                f"{self._label(single)} would hide the shards, since loading the folder reads it first",
                "Write them to another folder, or move that file away.",
            )
        usual = self._shard_names()
        taken = self._taken(usual)
        if folders := [name for name in taken if os.path.isdir(self._path(name))]:
            raise TensorError(f"{self._label(folders[0])} is a folder", "Choose another name, or remove it.")
        if taken and not (self.options.force or self.options.overwrite):
            raise TensorError(f"{self._label(taken[0])} exists already", "Add --force to replace it.")
        if not (taken and self.transaction.existed):
            return usual
        # Until the new index is in place the old shards must stay, so the new ones start under other names.
        return next(names for names in map(self._shard_names, count(2)) if not self._taken(names))

    def begin(self, specs: Sequence[Spec]) -> None:
        # transformers refuses shards that do not say whose tensors they hold.
        metadata = {"format": "pt", **carried_metadata(specs, self.format)}
        tensors = {spec.name: spec for spec in tensor_specs(specs)}
        self._shards = _split(
            {name: entry_for(spec) for name, spec in tensors.items()}, self.options.shard_size
        )
        self._filenames = self._choose_filenames()
        with open(self.transaction.fresh(self._total_size()), "wb") as index:
            index.write(self._index(self._filenames))
        for filename, entries in zip(self._filenames, self._shards, strict=True):
            layouts = {name: tensors[name].facts.layout for name in entries}
            path_for = partial(self.transaction.companion, filename)
            draft = SafetensorsDraft.allocated(
                path_for, self._label(filename), entries, with_layouts(metadata, layouts)
            )
            self._drafts.update(dict.fromkeys(entries, draft))

    def _total_size(self) -> int:
        return sum(entry.size for entries in self._shards for entry in entries.values())

    def _index(self, filenames: Sequence[str]) -> bytes:
        homes = {
            name: file for file, entries in zip(filenames, self._shards, strict=True) for name in entries
        }
        index = {"metadata": {"total_size": self._total_size()}, "weight_map": homes}
        return json.dumps(index, indent=2).encode() + b"\n"

    def write(self, spec: TensorSpec) -> AbstractContextManager[Slot | None]:
        return self._drafts[spec.name].write(spec.name, spec)

    def modify(self, node: TensorNode, layout: Layout | None) -> AbstractContextManager[Slot]:
        raise AssertionError("a checkpoint that exists is refused when the sink is made")

    def commit(self) -> None:
        usual, files = self._shard_names(), [(name, self._path(name)) for name in self._old_shards()]
        for filename, later in zip(self._filenames, usual, strict=True):
            draft = self.transaction.companion(filename)
            files += [(filename, draft), (later, draft)]
        interrupts.checkpoint()
        with interrupts.deferred():
            self._journal.record(files)
            try:
                self.transaction.commit()
                if self._filenames != usual:
                    self._take_usual_names(usual)
            finally:
                self._journal.settle(keep=self._listed)

    def _take_usual_names(self, usual: Sequence[str]) -> None:
        """Rename the shards to their usual names. The checkpoint is complete, so a failure is no error."""
        try:
            self._rename_shards(usual)
        except OSError as error:
            note(f"the shards keep names like {self._filenames[0]}: {error.strerror}")

    def _remove(self, filenames: Iterable[str]) -> None:
        for filename in filenames:
            with suppress(OSError):
                os.unlink(self._path(filename))

    def _rename_shards(self, filenames: Sequence[str]) -> None:
        """Rename through hard links, so that at every moment the index lists files that exist."""
        self._remove(filenames)
        draft = self.transaction.hidden_path("index")
        try:
            for old, new in zip(self._filenames, filenames, strict=True):
                os.link(self._path(old), self._path(new))
            with open(draft, "wb") as index:
                index.write(self._index(filenames))
                index.flush()
                os.fsync(index.fileno())
            shutil.copymode(self.transaction.target, draft)
            os.replace(draft, self.transaction.target)
        except OSError:
            self._remove([draft])
            raise
