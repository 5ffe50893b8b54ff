"""The folders of `torch.distributed.checkpoint`.

`.metadata` is a pickle that lists each tensor's shards, and where each lies in the ranks' `.distcp` files.
There it is a small file of `torch.save`, as is each value that is no tensor.
"""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core import interrupts
from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import NUMBER_NAMES, DType, named
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.regions import Region, Shape, check_rank, overlap, shape_of, shifted, size_of
from tensorcli.core.tensor import Source
from tensorcli.formats.pytorch.parts import MAX_DEPTH, Branch, Part
from tensorcli.formats.pytorch.pickles import (
    MAX_OBJECTS,
    Global,
    Instance,
    beyond_limit,
    damaged,
    read_pickles,
)
from tensorcli.formats.pytorch.storages import is_count, read_saved
from tensorcli.formats.pytorch.tensors import TensorDescription, counts, shape_from
from tensorcli.formats.pytorch.tree import fields_of, interpreted
from tensorcli.formats.safetensors.shard_index import find_shard
from tensorcli.formats.signatures import ZIP_MAGICS, is_legacy_pytorch
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.source import ByteSource, SubSource, together

# It grows with the tensors times the ranks, by about 200 bytes and 20 objects for each shard.
MAX_METADATA_BYTES = 256 << 20
_MAX_METADATA_OBJECTS = 8 * MAX_OBJECTS
_OPEN_SHARDS = 2048


class _Shard(NamedTuple):
    corner: Shape
    shape: Shape
    data: ByteSource


def _saved_in(data: ByteSource, caches: RunCaches) -> Part:
    with concerning(data.label):
        head = data.read(0, 32)
        if not (head.startswith(ZIP_MAGICS) or is_legacy_pytorch(head)):
            raise TensorError(
                "it has nothing of torch.save's where .metadata puts a shard",
                "Check that both are of one save, made with the default serialization_format.",
            )
        return interpreted(read_saved(data, caches))


def _does_not_fit(what: str) -> TensorError:
    return TensorError(f"its shards {what}", "Check that the save finished on every rank.")


class ShardedTensor(Source):
    """A tensor made of boxes. A shard is opened only when some of it is read."""

    def __init__(self, shape: Shape, dtype: DType, shards: list[_Shard], caches: RunCaches) -> None:
        super().__init__(shape, dtype)
        self._shards, self._caches = shards, caches
        self.path = shards[0].data.path if shards else None
        table = (len(shards), len(shape))
        self._starts = np.array([each.corner for each in shards], np.int64).reshape(table)
        self._stops = self._starts + np.array([each.shape for each in shards], np.int64).reshape(table)

    def _open(self, shard: _Shard) -> Source:
        found = _saved_in(shard.data, self._caches).value
        if not isinstance(found, TensorDescription):
            raise damaged("a shard is no tensor").about(shard.data.label)
        if isinstance(found.source, TensorError):
            raise found.source
        source = found.source()
        if (source.shape, source.dtype) != (shard.shape, self.dtype):
            raise TensorError(
                f"{shard.data.label} has a shard of another shape or dtype than .metadata lists",
                "Check that both are of one save.",
            )
        return source

    def _meeting(self, region: Region) -> list[tuple[_Shard, tuple[slice, ...], Region]]:
        """The shards that overlap a region, each with the overlap's place in the region and in the shard."""
        first, last = ([span[end] for span in region] for end in (0, -1))
        found = []
        for number in np.flatnonzero(((self._starts <= last) & (self._stops > first)).all(axis=1)).tolist():
            shard = self._shards[number]
            edges = zip(region, shard.corner, shard.shape, strict=True)
            place = tuple(overlap(span, start, start + length) for span, start, length in edges)
            edges_inside = zip(region, place, shard.corner, strict=True)
            inside = tuple(shifted(span[part], -start) for span, part, start in edges_inside)
            if size_of(inside):
                found.append((shard, place, inside))
        return found

    def _load_from(self, shard: _Shard, inside: Region) -> HostArray:
        opened = self._caches.of("distributed shards")
        key = (shard.shape, self.dtype)
        source: Source = opened.get(shard.data.identity, key, partial(self._open, shard), 1, _OPEN_SHARDS)
        return source.load(inside)

    def expect(self, region: Region) -> None:
        for shard, _, inside in self._meeting(region):
            if shape_of(inside) == shard.shape:
                shard.data.expect(0, shard.data.size)

    def load(self, region: Region) -> HostArray:
        parts = self._meeting(region) if size_of(region) else []
        if len(parts) == 1 and size_of(parts[0][2]) == size_of(region):
            return self._load_from(parts[0][0], parts[0][2])
        out, is_filled = np.empty(shape_of(region), self.dtype), np.zeros(shape_of(region), bool)
        for shard, place, inside in parts:
            out[place], is_filled[place] = self._load_from(shard, inside), True
        if not is_filled.all():
            raise _does_not_fit("overlap, and leave a gap")
        return out


def _fields(value: Any) -> dict[str, Any]:
    pairs = fields_of(value.state) if isinstance(value, Instance) else []
    return {key: field for key, field in pairs if isinstance(key, str)}


def _pairs(value: Any) -> list[tuple[Any, Any]]:
    return value.pairs() if isinstance(value, Instance) else []


def _type_name(properties: Any) -> str:
    match getattr(properties, "state", None), _fields(properties):
        case ((Global(name), *_), _) | (_, {"dtype": Global(name)}):
            return name.removeprefix("torch.")
    raise damaged("a tensor has no dtype")


def _name(key: Any) -> str:
    if not isinstance(key, str):
        raise damaged("the name of a tensor is not text")
    return key


def _no_storage(persistent_id: Any) -> None:
    raise damaged("its pickle refers to something outside it")


class _Metadata:
    def __init__(self, source: ByteSource, caches: RunCaches) -> None:
        if source.size > MAX_METADATA_BYTES:
            raise beyond_limit(f"is larger than the limit of {MAX_METADATA_BYTES >> 20} MiB")
        (root,), _ = read_pickles(source, 1, _no_storage, _MAX_METADATA_OBJECTS)
        fields = _fields(root)
        if not isinstance(fields.get("state_dict_metadata"), Instance):
            raise damaged("it lists no state_dict")
        self.entries = {_name(key): entry for key, entry in _pairs(fields["state_dict_metadata"])}
        self.paths = {key: path for key, path in _pairs(fields.get("planner_data")) if isinstance(key, str)}
        self._places: dict[tuple[str, Shape | None], dict[str, Any]] = {}
        for index, place in _pairs(fields.get("storage_data")):
            key, corner = map(_fields(index).get, ("fqn", "offset"))
            self._places[_name(key), None if corner is None else counts(corner)] = _fields(place)
        self._caches, self.is_remote = caches, source.is_remote
        self._file = cache(partial(find_shard, source, "torch.distributed.checkpoint"))

    def _data(self, key: str, corner: Shape | None) -> ByteSource:
        match self._places.get((key, corner)):
            case {"transform_descriptors": [str(transform), *_]}:
                raise TensorError(
                    f"it is stored through the extension {transform}, which tensorcli does not read",
                    "Load the checkpoint in Python, and save it without.",
                )
            case {"relative_path": str(name), "offset": at, "length": size} if is_count(at) and is_count(
                size
            ):
                file = self._file(name)
                if at + size > file.size:
                    raise file.truncated(file.size, at + size)
                return SubSource(file, at, size)
        raise damaged(f"it does not say where all of {key!r} is stored")

    def _source(self, key: str, shape: Shape, type_name: str, chunks: list[Any]) -> Source:
        check_rank(len(shape))
        if type_name not in NUMBER_NAMES:
            raise TensorError(
                f"tensorcli does not read torch.{type_name} here", "Leave it out with --exclude."
            )
        shards = []
        for chunk in map(_fields, chunks):
            corner, lengths = counts(chunk.get("offsets")), counts(chunk.get("sizes"))
            if 0 in lengths:
                # Where the ranks outnumber the rows, the last have none.
                continue
            ends = [start + length for start, length in zip(corner, lengths, strict=False)]
            if not len(corner) == len(lengths) == len(shape) or any(map(int.__gt__, ends, shape)):
                raise _does_not_fit(f"reach outside its shape {shape}")
            shards.append(_Shard(corner, lengths, self._data(key, corner)))
        if (held := sum(math.prod(each.shape) for each in shards)) != math.prod(shape):
            raise _does_not_fit(f"hold {held:,} values, and its shape {shape} has {math.prod(shape):,}")
        return ShardedTensor(shape, named(type_name), shards, self._caches)

    def part(self, key: str) -> Part:
        interrupts.checkpoint()
        fields = _fields(self.entries[key])
        if not isinstance(chunks := fields.get("chunks"), list):
            try:
                return _saved_in(self._data(key, None), self._caches)
            except TensorError as error:
                # It may hold tensors, so it must not pass for an attribute.
                return Part(TensorDescription(None, "unknown", error))
        shape, type_name = shape_from(fields.get("size")), _type_name(fields.get("properties"))
        remarks = (f"{len(chunks):,} shards",) if len(chunks) > 1 else ()
        return Part(
            TensorDescription(
                shape, type_name, partial(self._source, key, shape, type_name, chunks), remarks=remarks
            )
        )

    def path(self, key: str) -> list[str]:
        """Where it lay in the nested dicts that were saved. Its key is that, joined with dots."""
        path: Any = self.paths.get(key)
        is_sound = isinstance(path, tuple) and 0 < len(path) < MAX_DEPTH
        return list(map(str, path)) if is_sound and {str, int}.issuperset(map(type, path)) else [key]


def read_distributed(source: ByteSource, caches: RunCaches) -> Branch:
    metadata = _Metadata(source, caches)
    groups: dict[tuple[str, ...], Branch] = {(): Branch([])}
    parts = together(metadata.is_remote, metadata.part, metadata.entries)
    for key, part in zip(metadata.entries, parts, strict=True):
        *above, last = metadata.path(key)
        for depth, name in enumerate(above):
            if (path := tuple(above[: depth + 1])) not in groups:
                groups[path] = Branch([])
                groups[path[:-1]].members.append((name, Part(groups[path])))
        groups[tuple(above)].members.append((last, part))
    return groups[()]
