"""The names in a store that cannot be listed, from the summary that `zarr.consolidate_metadata` writes.

Only the names are taken from it. Each node's own metadata is read too, since the summary may be stale.
"""

from collections.abc import Iterator
from typing import Any

from tensorcli.core.address import ancestors, join_name, normal_name
from tensorcli.formats.zarr.metadata import Document, load_document
from tensorcli.storage.source import ByteSource, Folder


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
