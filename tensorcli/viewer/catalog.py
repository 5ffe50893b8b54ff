"""The tensors that the addresses name, and the operations on each. These are slow, so call them in jobs."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from typing import Any, NamedTuple

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import LinkNode, Storage, TensorNode
from tensorcli.core.picture_options import HeatOptions
from tensorcli.core.urls import is_url
from tensorcli.formats.base import ReadOptions
from tensorcli.ops.commands.diff import Differ, paired_rows
from tensorcli.ops.commands.inspect import InspectOptions, Inspector
from tensorcli.ops.commands.print import display_of
from tensorcli.ops.compare.error_map import error_display
from tensorcli.ops.compare.pairs import DiffOptions, Pair, paired
from tensorcli.ops.compare.tensors import differences
from tensorcli.ops.context import RunContext
from tensorcli.ops.reports.inspection import Entry, FileListing, GroupInfo, LinkInfo, TensorInfo
from tensorcli.ops.reports.outline import Branch, outline
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Selected
from tensorcli.ops.select.reading import ReadSettings
from tensorcli.ops.select.walk import Row, one_by_one, only_common
from tensorcli.ops.show.display import Display
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.render.words import Precision
from tensorcli.storage.locations import is_stream
from tensorcli.viewer.labels import label_widths

# What is known of a row once its values have been read.
Measurement = Entry | Comparison | TensorError
_BINS = 20
_UNKNOWN_STORAGE = Storage("")


class Request(NamedTuple):
    """What the command line asks for."""

    # One, or ACTUAL and EXPECTED.
    addresses: Sequence[str]
    reading: ReadSettings = ReadSettings()
    files: ReadOptions = ReadOptions()
    comparing: DiffOptions = DiffOptions()
    heat: HeatOptions = HeatOptions()
    precision: Precision = None
    starts_as_map: bool = False

    @property
    def compares(self) -> bool:
        return len(self.addresses) > 1


class OpenedRow(NamedTuple):
    """One row of the tree with its tensors opened: one tensor, or the two that are compared."""

    row: Row
    # By the name of the side: "values"; or "actual" and "expected", either of which may be absent.
    sides: dict[str, Variable]
    # A display for each side, and one called "error" if there is a pair.
    displays: dict[str, Display]
    # Set if there are two sides of one shape.
    pair: Pair | None = None
    # For each side, the width of each axis's labels. Only `open_to_show` gives them.
    label_widths: Mapping[str, Sequence[int]] = {}

    @property
    def judge(self) -> Callable[[HostArray, HostArray], HostArray] | None:
        return self.pair and differences(self.pair).failing


def _entry(row: Row) -> Entry:
    """A listing entry, made only of what needs no reading, since a file may list 100,000 tensors."""
    node = next((side.node for side in row.present if isinstance(side.node, TensorNode)), row.first.node)
    if isinstance(node, LinkNode):
        return LinkInfo("", row.name, node.kind, node.target)
    if not isinstance(node, TensorNode):
        return GroupInfo("", row.name, {})
    return TensorInfo("", row.name, node.shape, None, node.type_name, None, {}, Layout(), _UNKNOWN_STORAGE)


def _followed(side: Selected) -> Selected:
    node = side.node
    return side._replace(node=node.container.find(node.name) or node) if isinstance(node, LinkNode) else side


class Catalog:
    def __init__(self, run: RunContext, request: Request) -> None:
        self.run, self.request = run, request
        files = (split_address(text).file for text in request.addresses if not is_url(text))
        # The inputs that can be read only once.
        self.streams = list(filter(is_stream, files))
        # The changes that keys have made to how every input is read: its region, and whether it is
        # dequantized.
        self.changes: dict[str, Any] = {}
        self._work: Workspace | None = None
        self._rows: dict[int, Row] = {}
        # The workspace outlives the thread that enters it, and must be left in the context that it entered.
        self._held, self._context = ExitStack(), copy_context()
        self._entering = threading.Lock()
        # Reading is safe from many threads, but opening is not.
        self._opening = threading.Lock()

    def close(self) -> None:
        with self._entering:
            self._context.run(self._held.close)

    @property
    def work(self) -> Workspace:
        assert self._work is not None
        reading = self._work.reading
        changed = reading._replace(
            everywhere=reading.everywhere._replace(**self.changes),
            numbered={number: each._replace(**self.changes) for number, each in reading.numbered.items()},
        )
        return self._work._replace(reading=changed)

    def _listings(self, work: Workspace) -> list[tuple[FileListing, list[Row]]]:
        operands, options = work.select_all(self.request.addresses), self.request.comparing
        if self.request.compares:
            rows = paired_rows(operands[0], operands[1], options)[0]
            self.request = self.request._replace(comparing=options.among(rows))
            return [(FileListing(operands[0].text, True, []), only_common(rows) if options.common else rows)]
        operands[0].require_tensors()
        return [
            (
                FileListing(
                    match.container.path, True, [], match.root if match.kind == "group" else "", match.address
                ),
                one_by_one(file),
            )
            for file in operands[0].by_file()
            for match in file.matches
        ]

    def list(self) -> list[Branch]:
        """Opens the files afresh, and gives a tree for each."""
        self.close()
        with self._entering:
            workspace = self.run.workspace(self.request.reading, self.request.files)
            self._work = work = self._context.run(self._held.enter_context, workspace)
        roots = []
        by_entry: dict[int, Row] = {}
        for listing, rows in self._listings(work):
            entries = list(map(_entry, rows))
            by_entry |= dict(zip(map(id, entries), rows, strict=True))
            roots.append(outline(listing._replace(entries=entries)))
        self._rows = by_entry
        return roots

    def row_of(self, branch: Branch) -> Row | None:
        """The row for a branch, or None if the branch is only a prefix that some names share."""
        return self._rows.get(id(branch.entry))

    def address_of(self, branch: Branch) -> str | None:
        """A branch's address. It comes from a row at or below it, since a shared prefix has no row of its
        own.
        """
        for below, _ in branch.descend():
            if (row := self.row_of(below)) is not None:
                node = row.first.node
                rest = below.name.removeprefix(branch.name)
                return node.container.address_of(node.name.removesuffix(rest))
        return None

    def _through_links(self, row: Row) -> Row:
        return Row(row.name, tuple(side and _followed(side) for side in row.sides))

    def open(self, row: Row) -> OpenedRow:
        """Open a row without reading values. The result has no sides if the row is no tensor."""
        work, options = self.work, self.request.comparing.for_name(row.name)
        names = ("actual", "expected") if self.request.compares else ("values",)
        with self._opening:
            found = dict(zip(names, self._through_links(row).sides, strict=True))
            tensors = {
                name: each for name, each in found.items() if each and isinstance(each.node, TensorNode)
            }
            inputs: list[Variable] = (
                Differ(work, options).open(*tensors.values())
                if len(tensors) == 2
                else list(map(work.open, tensors.values()))
            )
            pair = paired(work.engine, inputs[0], inputs[1], options) if len(inputs) == 2 else None
            sides = dict(zip(tensors, pair.sides if pair else inputs, strict=True))
            displays = {name: display_of(work, side) for name, side in sides.items()}
        if pair is None or pair.actual.values.shape != pair.expected.values.shape:
            return OpenedRow(row, sides, displays)
        displays["error"] = error_display(work.engine, pair, only_failures=False)
        return OpenedRow(row, sides, displays, pair)

    def open_to_show(self, row: Row) -> OpenedRow:
        """As `open`, and reads the start of each coordinate."""
        opened = self.open(row)
        return opened._replace(
            label_widths={name: label_widths(opened.displays[name]) for name in opened.sides}
        )

    def describe(self, row: Row) -> Sequence[Entry]:
        """The facts and attributes of each side, which take no reading of values."""
        with self._opening:
            sides = [Row(row.name, (side,)) for side in self._through_links(row).present]
            return list(Inspector(self.work, InspectOptions(attrs=True)).entries(sides))

    def measure(self, row: Row) -> Measurement:
        """Reads every value: what `inspect --stats --histogram` or `diff` says of the row."""
        # Open it under the lock first. After that, opening it again changes nothing that threads share.
        self.open(row)
        row = self._through_links(row)
        if self.request.compares:
            return next(iter(Differ(self.work, self.request.comparing).over([row])), _entry(row))
        return next(Inspector(self.work, InspectOptions(stats=True, bins=_BINS, attrs=True)).entries([row]))
