"""The rows of a listing's tree. Alike siblings share a row, and chains of single children are joined."""

import copy
import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tensorcli.ops.reports.inspection import FileListing, LinkInfo, TensorInfo
from tensorcli.ops.reports.outline import Branch, Totals, drop_bare_groups, outline
from tensorcli.render.options import ListingOptions
from tensorcli.render.reports.lines import text_width
from tensorcli.render.words import escape

# Beyond this many rows, the tree is shortened in ways that lose nothing but are harder to read.
SCREEN_ROWS = 40
# Beyond this many rows, it is shortened in ways that leave something out.
LONG_ROWS = 50
_INDENT = 3
_LONGEST_NUMBERS = 22
# Around the last number in a label.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.S)


class _Folding(Enum):
    """Which siblings share a row. Each level includes the ones before it."""

    NUMBERED = auto()
    ANY_NAMES = auto()
    # Numbered ones too that differ in their lengths or types, or by a few tensors.
    SIMILAR = auto()


class MergedBranches(NamedTuple):
    """One branch, or several that share a row and a label."""

    label: str
    # How many of them one parent has; in a summary, how many there are.
    copies: int
    # All of them, in every copy of their parents.
    branches: list[Branch]
    level: int
    # Whether the branches may differ, so that none can stand for the others.
    is_summary: bool = False

    @property
    def totals(self) -> Totals:
        if self.is_summary:
            return Totals.added(branch.totals for branch in self.branches)
        own = self.first.totals
        return own if self.copies == 1 else Totals(*(self.copies * amount for amount in own))

    @property
    def first(self) -> Branch:
        return self.branches[0]

    @property
    def times(self) -> str:
        return f" ×{self.copies:,}" if self.copies > 1 else ""

    def joined_to(self, child: "MergedBranches") -> "MergedBranches":
        label = self.label + self.first.separator + child.label
        return child._replace(label=label, copies=child.copies * (1 if child.is_summary else self.copies))


class TreeRow(NamedTuple):
    # The tree's lines: `connector` before the label, and `continuation` before the row's further lines.
    connector: str
    continuation: str
    fold: MergedBranches
    # Whether it has contents that `--depth` hides.
    is_cut: bool = False

    @property
    def label(self) -> str:
        is_group = self.connector and self.fold.first.separator == "/"
        return self.fold.label + "/" if is_group else self.fold.label

    @property
    def width(self) -> int:
        return len(self.connector) + text_width(self.label) + len(self.fold.times)


def numbers_text(numbers: Sequence[str]) -> str:
    """Ascending numbers, as in `0-3,6,9`."""
    values = list(map(int, numbers))
    runs = [
        [numbers[at] for at in run]
        for _, run in itertools.groupby(range(len(values)), lambda at: values[at] - at)
    ]
    parts = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    if len(",".join(parts)) <= _LONGEST_NUMBERS or len(parts) <= 3:
        return ",".join(parts)
    return f"{parts[0]},{parts[1]},…,{parts[-1]}"


def _users(info: TensorInfo) -> Hashable:
    """Tensors share a row only if their nodes differ by no more than the numbers in their own names."""
    if info.is_constant or not info.used_by:
        return None
    own = set(re.findall("[0-9]+", info.name))
    return tuple(part for part in re.split("([0-9]+)", " ".join(info.used_by)) if part not in own)


def _own_structure(branch: Branch, attrs: bool) -> Hashable:
    """What the rows of branches must share to be one row."""
    entry = branch.entry
    if isinstance(entry, LinkInfo):
        return entry.kind, entry.target
    if attrs and entry is not None and entry.attrs:
        return branch
    if not isinstance(entry, TensorInfo):
        return branch.separator
    storage = entry.storage
    stored = (entry.buffer_shape, entry.layout, storage.chunks, storage.compression, storage.encoding)
    return entry.shape, entry.axes, entry.dtype, entry.error, stored, _users(entry)


def _structures(root: Branch, attrs: bool) -> dict[Branch, int]:
    """A number for each branch. Branches with the same structure get the same number."""
    known: dict[Hashable, int] = {}
    numbers: dict[Branch, int] = {}
    for branch, _ in reversed(list(root.descend())):
        contents = frozenset((key, numbers[child]) for key, child in branch.children.items())
        numbers[branch] = known.setdefault((_own_structure(branch, attrs), contents), len(known))
    return numbers


def _tensor_names(branches: Iterable[Branch]) -> frozenset[tuple[str, int, Hashable]] | None:
    """The tensors below, each by its name without numbers and its count of axes. None if one is irregular."""
    names = set()
    for top in branches:
        for branch, _ in top.descend():
            entry = branch.entry
            if isinstance(entry, TensorInfo) and entry.shape is not None and not entry.error:
                names.add(
                    (re.sub("[0-9]+", "", branch.name[len(top.name) :]), len(entry.shape), _users(entry))
                )
            elif isinstance(entry, TensorInfo | LinkInfo):
                return None
    return frozenset(names)


# The children of a fold's branches, by the key that they have in their parents.
_Children = dict[str, list[Branch]]
# A label, and the keys of the children that it stands for.
_Siblings = tuple[str, list[str]]


class Tree:
    def __init__(self, listing: FileListing, options: ListingOptions) -> None:
        self.listing, self.options, self.root = listing, options, outline(listing)
        # How many groups are left out because they hold no tensor.
        self.hidden_groups = 0
        if listing.groups_are_wrappers and not options.shows_bare_groups and self.root.totals.tensors:
            self.hidden_groups = drop_bare_groups(self.root)
        may_fold = options.folds and len(listing.entries) > 1
        self.structures = _structures(self.root, options.attrs) if may_fold else {}

    def _structure(self, branches: Sequence[Branch]) -> Hashable:
        return tuple(map(self.structures.__getitem__, branches))

    def _similar(self, children: _Children, keys: Sequence[str]) -> list[Hashable]:
        """A value for each key, shared by neighbours of which one has all the other's names and few more."""
        kinds: list[Hashable] = []
        known: dict[frozenset[tuple[str, int, Hashable]], Hashable] = {}
        last: frozenset[tuple[str, int, Hashable]] = frozenset()
        for key in keys:
            if not (names := _tensor_names(children[key])):
                kinds.append(self._structure(children[key]))
                continue
            fewer, more = sorted((names, last), key=len)
            is_near = fewer <= more and len(more) <= 2 * len(fewer)
            kinds.append(known.setdefault(names, known[last] if is_near else key))
            last = names
        return kinds

    def _by_number(self, children: _Children, folding: _Folding) -> list[_Siblings]:
        """Group siblings whose names differ only in a number.

        Each group takes the place of its first member.
        """
        siblings = {key: (branches[0].label, [key]) for key, branches in children.items()}
        # For each text before and after a number: the number of each key.
        numbered: dict[tuple[str, str], dict[str, str]] = {}
        for key, (label, _) in siblings.items() if self.structures else ():
            if found := _NUMBERED.fullmatch(label):
                numbered.setdefault((found[1], found[3]), {})[key] = found[2]
        for (before, after), numbers in numbered.items():
            kinds = (
                self._similar(children, list(numbers))
                if folding is _Folding.SIMILAR
                else [self._structure(children[key]) for key in numbers]
            )
            series: dict[Hashable, list[str]] = {}
            for key, kind in zip(numbers, kinds, strict=True):
                series.setdefault((kind, children[key][0].separator), []).append(key)
            for keys in series.values():
                # A pair such as fc1 and fc2 is seldom a series.
                if len(keys) >= (3 if before or after else 2):
                    text = numbers_text(sorted(map(numbers.__getitem__, keys), key=int))
                    siblings[keys[0]] = (f"{before}{text}{after}", keys)
                    for key in keys[1:]:
                        del siblings[key]
        return list(siblings.values())

    def _by_structure(
        self, children: _Children, siblings: Iterable[_Siblings], room: int, is_summary: bool
    ) -> list[_Siblings]:
        """Group siblings of one structure whatever their names, as in `{key,query,value}`, as far as they
        fit.
        """
        sets: list[tuple[list[str], list[str]]] = []
        latest: dict[Hashable, tuple[list[str], list[str]]] = {}
        for label, keys in siblings:
            structure = self._structure(children[keys[0]])
            alike = latest.get(structure) if len(keys) == 1 else None
            labels = [*alike[0], label] if alike else []
            times = len(labels) * len(children[keys[0]]) if is_summary else len(labels)
            if alike and text_width(escape(",".join(labels))) + len(f"{{}} ×{times:,}") <= room:
                alike[0].append(label)
                alike[1].extend(keys)
                continue
            sets.append(([label], list(keys)))
            if len(keys) == 1:
                latest[structure] = sets[-1]
        return [(f"{{{','.join(labels)}}}" if labels[1:] else labels[0], keys) for labels, keys in sets]

    def _children(self, fold: MergedBranches, room: int, folding: _Folding) -> list[MergedBranches]:
        if not fold.first.children or fold.level == self.options.depth:
            return []
        children: _Children = {}
        for parent in fold.branches:
            for key, child in parent.children.items():
                children.setdefault(key, []).append(child)
        siblings, is_summary = self._by_number(children, folding), folding is _Folding.SIMILAR
        if folding is not _Folding.NUMBERED and fold.first.separator == ".":
            siblings = self._by_structure(children, siblings, room, is_summary)
        folds = []
        for label, keys in siblings:
            branches = [branch for key in keys for branch in children[key]]
            copies = len(branches if is_summary else keys)
            folds.append(MergedBranches(escape(label), copies, branches, fold.level + 1, is_summary))
        if self.options.by_size:
            folds.sort(key=lambda child: -child.totals.listed_bytes)
        return folds

    def _shortened(
        self, fold: MergedBranches, room: int, folding: _Folding
    ) -> list[tuple[MergedBranches, list[MergedBranches]]]:
        """The rows for a fold, each with its children. A shared start of few names gets no row of its own."""
        while True:
            children = self._children(fold, room - _INDENT, folding)
            is_pair = len(children) == 2 and not any(child.first.children for child in children)
            if fold.first.entry is not None or not (len(children) == 1 or is_pair):
                return [(fold, children)]
            joined = list(map(fold.joined_to, children))
            if any(text_width(each.label + each.times) > room for each in joined):
                return [(fold, children)]
            if is_pair:
                return [(each, []) for each in joined]
            fold = joined[0]

    def _rows(self, room: int, folding: _Folding) -> list[TreeRow]:
        rows: list[TreeRow] = []
        top = MergedBranches(escape(self.root.label), 1, [self.root], 0)
        waiting = [("", "", top, self._children(top, room - _INDENT, folding))]
        while waiting:
            connector, continuation, fold, children = waiting.pop()
            is_cut = bool(fold.first.children) and not children
            rows.append(TreeRow(connector, continuation + "│  " if children else continuation, fold, is_cut))
            left = room - len(continuation) - _INDENT
            below = [row for child in children for row in self._shortened(child, left, folding)]
            for at, row in enumerate(reversed(below)):
                waiting.append(
                    (continuation + "├─ ", continuation + "│  ", *row)
                    if at
                    else (continuation + "└─ ", continuation + "   ", *row)
                )
        return rows

    def depth_of_a_screen(self, room: int) -> int:
        """The most levels that fit one screen, or 0."""
        shallow = copy.copy(self)
        for depth in range(1, SCREEN_ROWS):
            shallow.options = self.options._replace(depth=depth)
            if len(shallow.rows(room)) > SCREEN_ROWS:
                return depth - 1
        return 0

    def rows(self, room: int) -> list[TreeRow]:
        """Names are joined only as far as they then fit in `room` columns, connectors included."""
        entries = self.listing.entries
        if len(entries) == 1 or not self.listing.has_names:
            alone = (branch for branch, _ in self.root.descend() if branch.entry is not None)
            return [
                TreeRow("", "", MergedBranches(escape(entry.address), 1, [branch], 0))
                for entry, branch in zip(entries, alone, strict=True)
            ]
        rows = self._rows(room, _Folding.NUMBERED)
        if self.structures and len(rows) > SCREEN_ROWS:
            rows = self._rows(room, _Folding.ANY_NAMES)
        if (
            self.structures
            and len(rows) > LONG_ROWS
            and self.options.depth is None
            and not self.options.attrs
        ):
            summary = self._rows(room, _Folding.SIMILAR)
            # The summary leaves things out, so use it only if it is much shorter.
            rows = summary if len(summary) <= len(rows) * 3 // 4 else rows
        return rows
