"""`remove`: a file, written again without some of its objects."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from tensorcli.core.address import STDIO, Address, ancestors, normal_name
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.misspellings import no_such_path
from tensorcli.core.nodes import Container, LinkNode, Node
from tensorcli.core.notes import note
from tensorcli.core.urls import refuse_url
from tensorcli.formats import recognition
from tensorcli.formats.base import NO_RAW_OPTIONS
from tensorcli.formats.files import Files
from tensorcli.ops.select.addresses import addresses_of
from tensorcli.ops.select.matching import (
    Match,
    NoSuchNameError,
    match_in,
    note_files_without_match,
    target_of,
    without,
)
from tensorcli.ops.select.operands import Operand
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.copying import Copier
from tensorcli.ops.write.destination import COPY_THE_REST, Destination, WriteSettings
from tensorcli.ops.write.several import SeveralFiles
from tensorcli.storage.locations import locate


def _require_editable(address: Address) -> None:
    if not normal_name(address.name or ""):
        raise TensorError(
            f"{address.file} names no tensor or group in a file, and remove never deletes a file",
            "Name what to remove, as FILE:NAME.",
        )
    if address.file == STDIO or (source := locate(address.file)) is None:
        raise no_such_path(address.file).about(address.file)
    with concerning(address.file):
        found = recognition.input_format(source, NO_RAW_OPTIONS)
    if not (found.writer and found.holds.names) or found.is_folder or found.makes_folder:
        raise TensorError(
            f"{address.file} is {found.title}, which remove cannot change",
            COPY_THE_REST,
        )


def _lacks_name(files: Files, address: Address) -> bool:
    try:
        match_in(files.open(address.file).as_stored(), address)
    except TensorError as error:
        # Any other error comes up again under the lock. A broken link raises one, and can still be removed.
        return isinstance(error, NoSuchNameError)
    return False


def _still_to_do(work: Workspace, text: str) -> list[Address]:
    """Of many files, those that still have the name. So a run that was killed halfway can be repeated."""
    refuse_url(text)
    addresses = addresses_of(text)
    for address in addresses:
        _require_editable(address)
    if len(addresses) == 1:
        return addresses
    with work.files.unlocked() as files:
        hits = [address for address in addresses if not _lacks_name(files, address)]
    note_files_without_match(text, len(hits), len(addresses))
    return hits or addresses


def _by_file(work: Workspace, texts: Sequence[str]) -> list[list[Address]]:
    """The files come in one order for every run, so that two runs never wait for each other's locks."""
    files: dict[str, list[Address]] = {}
    for text in texts:
        for address in _still_to_do(work, text):
            files.setdefault(os.path.realpath(address.file), []).append(address)
    return [files[path] for path in sorted(files)]


def _doomed_names(everything: Match, address: Address) -> set[str]:
    listed = {node.name for node in everything.nodes}
    # A link is removed itself, even one that leads nowhere.
    if (name := normal_name(address.name or "")) in listed:
        return {name}
    match = match_in(everything.container, address)
    if match.index_text is not None:
        raise TensorError(
            f"remove takes whole tensors, and {match.address} has an index",
            "Copy the part to keep, with --force.",
        )
    if match.kind != "pattern" and match.nodes[0].name not in listed:
        raise TensorError(
            f"{match.address} is behind a link", "Remove it by its own name, or remove the link."
        )
    return {node.name for node in match.nodes}


def _parts_to_remove(file: Container, everything: Match, addresses: Sequence[Address]) -> set[str]:
    """The parts to remove with a quantized weight. A part cannot be removed while the weight's codes stay."""
    tensors = match_in(file, Address(file.path)).tensors()
    weights = {node: parts for node in tensors if (parts := node.storage().parts)}
    both = everything._replace(container=file, nodes=[*everything.nodes, *weights])
    doomed = {name for address in addresses for name in _doomed_names(both, address)}
    for node, (codes, *others) in weights.items():
        if node.name in doomed:
            doomed.update((codes, *others))
        elif codes not in doomed and (lost := doomed.intersection(others)):
            raise TensorError(
                f"{min(lost)} is a part of {node.address}, whose codes would lose their meaning",
                "Remove that weight, or write the rest with: tensorcli copy --stored --exclude",
            )
    return doomed


def _note_dangling_links(kept: Sequence[Node], doomed: set[str]) -> None:
    for node in kept:
        if isinstance(node, LinkNode) and node.kind == "soft":
            target = target_of(node)
            if doomed.intersection((target, *ancestors(target))):
                note(f"the soft link {node.address} now leads nowhere")


def _draft(work: Workspace, target: Destination, addresses: Sequence[Address]) -> list[str]:
    file = work.files.open(target.path)
    everything = match_in(file.as_stored(), Address(target.path))
    if file.as_parts() is file:
        doomed = {name for address in addresses for name in _doomed_names(everything, address)}
    else:
        doomed = _parts_to_remove(file, everything, addresses)

    def is_doomed(node: Node) -> bool:
        return not doomed.isdisjoint((node.name, *ancestors(node.name)))

    rest = without(everything, is_doomed)
    _note_dangling_links(rest.nodes, doomed)
    target.draft(Copier(target, Operand(target.path, 0, [rest])).items(), may_be_empty=True)
    gone = list(filter(is_doomed, everything.nodes))
    holders = {group for node in gone for group in ancestors(node.name)}
    return [node.address for node in gone if node.name not in holders]


def remove(work: Workspace, texts: Sequence[str], writing: WriteSettings) -> list[str]:
    """Remove objects, and return the addresses of the tensors, links and empty groups that are gone."""
    writing = writing._replace(options=writing.options._replace(overwrite=True, is_removing=True))
    removed = []
    with ExitStack() as cleanup:
        files = SeveralFiles(work, writing, cleanup)
        for addresses in _by_file(work, texts):
            with files.drafting(addresses[0].file) as target:
                removed += _draft(work, target, addresses)
        files.commit()
    return removed
