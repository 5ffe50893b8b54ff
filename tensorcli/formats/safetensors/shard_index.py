"""The index of a sharded checkpoint: JSON whose `weight_map` gives the file of each tensor."""

import os
from collections.abc import Callable, Collection
from typing import TypeVar

from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.urls import plain_path
from tensorcli.formats.safetensors.header import MAX_HEADER_BYTES, json_object
from tensorcli.storage.source import ByteSource, together

Shard = TypeVar("Shard")


def _damaged(kind: str, what: str) -> TensorError:
    return TensorError(f"it is not a valid {kind} index: {what}", "Copy or download it again.")


def read_weight_map(source: ByteSource, kind: str) -> dict[str, str]:
    """`kind` is what messages call the format of the shards."""
    if source.size > MAX_HEADER_BYTES:
        raise _damaged(kind, "it is larger than the limit of 100 MB")
    try:
        filenames = json_object(source.read(0, source.size)).get("weight_map")
    except ValueError as error:
        raise _damaged(kind, str(error)) from error
    if not isinstance(filenames, dict) or not all(isinstance(name, str) for name in filenames.values()):
        raise _damaged(kind, "it has no weight_map from names to files")
    return filenames


def find_shard(index: ByteSource, kind: str, filename: str) -> ByteSource:
    if os.path.isabs(filename) or ".." in filename.split("/"):
        raise _damaged(kind, f"the shard {filename} lies outside its folder")
    source = index.sibling(filename)
    if not isinstance(source, ByteSource):
        path = os.path.join(os.path.dirname(plain_path(index.label)), filename)
        raise TensorError(f"its shard {path} is missing", "Put all the shards beside the index.")
    return source


def read_shards(
    index: ByteSource,
    kind: str,
    open_shard: Callable[[ByteSource], Shard],
    keys_of: Callable[[Shard], Collection[str]],
) -> dict[str, Shard]:
    """The opened shard that holds each key."""

    def opened(filename: str) -> tuple[str, Shard]:
        source = find_shard(index, kind, filename)
        with concerning(source.label):
            return filename, open_shard(source)

    filenames = read_weight_map(index, kind)
    shards = dict(together(index.is_remote, opened, dict.fromkeys(filenames.values())))
    for key, filename in filenames.items():
        if key not in keys_of(shards[filename]):
            raise TensorError(
                f"it puts {key!r} in the shard {filename}, which has no such tensor",
                "Check that the index and the shards are of one checkpoint.",
            )
    found = {key: shards[filename] for key, filename in filenames.items()}
    # Loading the model reads all that the shards hold, whether or not the index lists it.
    return found | {key: shard for shard in shards.values() for key in keys_of(shard) if key not in found}
