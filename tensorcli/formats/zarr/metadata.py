"""The JSON that describes a Zarr node. It is read here, so that a node that zarr refuses is still listed."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorcli.core.address import ancestors, join_name, normal_name
from tensorcli.core.dtypes import ML_DTYPES_FLOATS, DType, bits_dtype, named
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import STORE_MARKERS, ByteSource, Folder

Document = dict[str, Any]

# zarr has no narrow floats. Their bits are stored as unsigned integers, and this attribute names the type.
DTYPE_KEY = "tensorcli.dtype"


def _as_object(value: Any, path: str) -> Document:
    if not isinstance(value, dict):
        raise TensorError(f"{path} is damaged: it is not Zarr metadata", "Copy or write it again.")
    return value


def load_document(file: ByteSource) -> Document:
    path = file.label
    try:
        document = json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise TensorError(
            f"{path} is damaged: it is not JSON ({error})", "Copy or write it again."
        ) from error
    except OSError as error:
        raise TensorError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from error
    return _as_object(document, path)


def read_document(folder: Folder) -> Document | None:
    """A node's metadata, with `node_type` and `attributes` in either version; None if it is no node."""
    for marker in STORE_MARKERS:
        if isinstance(file := folder.find(marker), ByteSource):
            break
    else:
        return None
    document = load_document(file)
    if marker == "zarr.json":
        return {**document, "attributes": _as_object(document.get("attributes") or {}, file.label)}
    attrs = folder.find(".zattrs")
    return {
        **document,
        "node_type": "array" if marker == ".zarray" else "group",
        "attributes": load_document(attrs) if isinstance(attrs, ByteSource) else {},
    }


def _codecs_in(part: Any) -> Iterator[tuple[str, Document]]:
    if isinstance(part, dict):
        settings = part.get("configuration", part)
        for key in ("id", "name"):
            if isinstance(part.get(key), str):
                yield part[key].removeprefix("numcodecs."), settings if isinstance(settings, dict) else {}
        part = [inner for key, inner in part.items() if key != "index_codecs"]
    for inner in part if isinstance(part, list) else ():
        yield from _codecs_in(inner)


def codecs_of(document: Document) -> list[tuple[str, Document]]:
    """The name and settings of every codec that the values go through, those inside others too."""
    return list(_codecs_in([document.get(key) for key in ("filters", "compressor", "codecs")]))


def describe_codecs(document: Document) -> tuple[str | None, tuple[str, ...]]:
    """The compression as `--compression` spells it, and a word for each other step."""
    compression = None
    remarks = ["Fortran order"] if document.get("order") == "F" else []
    for name, settings in codecs_of(document):
        codec, level = name, settings.get("level")
        if name == "blosc":
            codec, level = str(settings.get("cname")), settings.get("clevel")
            remarks.append("blosc")
        if name == "blosc" or name in ("gzip", "zlib", "zstd", "lz4", "bz2", "lzma"):
            codec = "gzip" if codec == "zlib" else codec
            compression = (
                f"{codec}:{level}" if codec == "gzip" and type(level) is int and level >= 0 else codec
            )
        elif name != "bytes" and not name.startswith("vlen-"):
            remarks.append("sharded" if name == "sharding_indexed" else name)
    return compression, tuple(remarks)


def type_key(document: Document) -> str:
    return "dtype" if document.get("zarr_format") == 2 else "data_type"


def _fill_bits(fill: Any, dtype: DType) -> int | None:
    if isinstance(fill, str) and fill.startswith("0x"):
        return int(fill, 16)
    return None if fill is None else int(np.array(float(fill)).astype(dtype).view(bits_dtype(dtype)))


def as_bits(document: Document) -> tuple[Document, DType | None]:
    """Metadata that zarr can read, and the narrow float that its unsigned integers stand for, if any."""
    key = type_key(document)
    own = document.get(key)
    name = own if own in ML_DTYPES_FLOATS else document["attributes"].get(DTYPE_KEY)
    if name not in ML_DTYPES_FLOATS:
        return document, None
    dtype = named(name)
    bits = bits_dtype(dtype)
    spelt = bits.newbyteorder("<").str if key == "dtype" else bits.name
    if own == name:
        return {**document, key: spelt, "fill_value": _fill_bits(document.get("fill_value"), dtype)}, dtype
    # Another program may have converted the array and kept its attributes.
    return document, dtype if own == spelt else None


def _paths(summary: Any, group: str = "") -> Iterator[str]:
    """Version 3 has paths with slashes, or a summary inside each group's entry."""
    nodes = summary.get("metadata") if isinstance(summary, dict) else None
    for name, node in nodes.items() if isinstance(nodes, dict) else ():
        yield (path := join_name(group, normal_name(name)))
        yield from _paths(node.get("consolidated_metadata") if isinstance(node, dict) else None, path)


def consolidated_names(folder: Folder, document: Document) -> dict[str, set[str]] | None:
    """The members of each group, by its path. None if the store has no summary."""
    if document.get("consolidated_metadata"):
        paths = list(_paths(document["consolidated_metadata"]))
    elif document.get("zarr_format") == 2 and isinstance(file := folder.find(".zmetadata"), ByteSource):
        paths = [path.rpartition("/")[0] for path in _paths(load_document(file))]
    else:
        return None
    members: dict[str, set[str]] = {}
    for path in filter(None, paths):
        for each in (*ancestors(path), path):
            group, _, last = each.rpartition("/")
            members.setdefault(group, set()).add(last)
    return members
