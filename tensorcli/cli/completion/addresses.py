"""Completing paths, and the names inside a file."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core.address import natural_key, normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, LinkNode, Node, TensorNode
from tensorcli.core.urls import is_url
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.recognition import by_content
from tensorcli.ops.context import RunContext
from tensorcli.ops.select.addresses import addresses_of
from tensorcli.storage.locations import is_file_or_store, locate

# Someone is waiting at the keyboard, so a huge file gives only the names found by then.
_WALK_SECONDS = 3


class Candidate(NamedTuple):
    # The whole word, unquoted. One that ends in a slash or a colon is to be continued.
    text: str
    description: str = ""


def _expanded(word: str) -> str:
    return os.path.expanduser(os.path.expandvars(word))


def _has_names(path: str) -> bool:
    # Opening a pipe or a device could wait for ever, or take data from its reader.
    source = locate(path) if os.path.isfile(path) or os.path.isdir(path) else None
    found = None if source is None else by_content(source)
    return found is not None and found.holds.names


def paths(word: str, *, only_folders: bool = False) -> list[Candidate]:
    folder, slash, start = word.rpartition("/")
    found = []
    with suppress(OSError), os.scandir(_expanded(folder + slash) or ".") as entries:
        for entry in entries:
            if entry.name.startswith(start) and (start or not entry.name.startswith(".")):
                is_folder = os.path.isdir(entry) and not is_file_or_store(entry.path)
                if is_folder or not only_folders:
                    found.append(folder + slash + entry.name + ("/" if is_folder else ""))
    return [Candidate(text) for text in sorted(found, key=natural_key)]


def _named(head: str, node: Node) -> Candidate:
    text, target = head + node.name.rpartition("/")[2], node
    if isinstance(node, LinkNode):
        with suppress(TensorError):
            target = node.container.find(node.name) or node
    if isinstance(target, TensorNode):
        return Candidate(text, f"{target.type_name} {target.shape}")
    return Candidate(text + ("/" if isinstance(target, GroupNode) else ""))


def _names(word: str) -> Iterator[Candidate]:
    """The names in the group that `word` is in. For a pattern of files, only the first file is read."""
    path, name, _ = addresses_of(_expanded(word))[0]
    if name is None or not _has_names(path):
        return
    parent, _, start = name.rpartition("/")
    deadline = time.monotonic() + _WALK_SECONDS
    with RunContext() as run, run.workspace(files=ReadOptions(lock=False)) as work:
        container = work.files.open(path)
        group = container.find(normal_name(parent))
        if not isinstance(group, GroupNode):
            return
        for node in container.walk(group):
            holder, _, last = node.name.rpartition("/")
            if holder == group.name and last.startswith(start):
                yield _named(word.removesuffix(start), node)
            if time.monotonic() > deadline:
                return


def addresses(word: str) -> list[Candidate]:
    if is_url(word):
        # Pressing Tab never contacts a server.
        return []
    found = paths(word)
    with suppress(TensorError, OSError):
        if len(found) == 1 and not found[0].text.endswith("/") and _has_names(_expanded(found[0].text)):
            # With two candidates the shell adds no space, so a colon can follow.
            return [*found, Candidate(f"{found[0].text}:")]
        if ":" in word:
            found += _names(word)
    return found
