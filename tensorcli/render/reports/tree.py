"""The rows of a listing's tree: siblings of one structure folded, and chains of names joined."""

import copy
import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tensorcli.ops.reports.inspection import FileListing, LinkInfo, TensorInfo
from tensorcli.ops.reports.outline import Branch, outline
from tensorcli.render.options import ListingOptions
from tensorcli.render.reports.lines import text_width
from tensorcli.render.words import escape

# A tree of more rows than this is worth shortening in ways that make it less plain.
SCREEN_ROWS = 40
_INDENT = 3
_LONGEST_NUMBERS = 22
# Around the last number in a label.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.S)


class Fold(NamedTuple):
    """One branch, or several of one structure under one label."""

    label: str
    # How many of them their parent has.
    copies: int
    # All of them, in every copy of their parents.
    branches: list[Branch]
    level: int

    @property
    def first(self) -> Branch:
        return self.branches[0]

    @property
    def times(self) -> str:
        return f" ×{self.copies:,}" if self.copies > 1 else ""

    def joined_to(self, child: "Fold") -> "Fold":
        label = self.label + self.first.separator + child.label
        return Fold(label, self.copies * child.copies, child.branches, child.level)


class TreeRow(NamedTuple):
    # The tree's connectors: `twig` before the label, and `trunk` before any further lines of the row.
    twig: str
    trunk: str
    fold: Fold
    # Whether it has contents that `--depth` hides.
    is_cut: bool = False

    @property
    def label(self) -> str:
        is_group = self.twig and self.fold.first.separator == "/"
        return self.fold.label + "/" if is_group else self.fold.label

    @property
    def width(self) -> int:
        return len(self.twig) + text_width(self.label) + len(self.fold.times)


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
    return entry.shape, entry.dtype, entry.error, stored


def _structures(root: Branch, attrs: bool) -> dict[Branch, int]:
    """A number for each branch, which those of one structure share."""
    known: dict[Hashable, int] = {}
    numbers: dict[Branch, int] = {}
    for branch, _ in reversed(list(root.descend())):
        contents = frozenset((key, numbers[child]) for key, child in branch.children.items())
        numbers[branch] = known.setdefault((_own_structure(branch, attrs), contents), len(known))
    return numbers


# A label, and the keys of the children that it stands for.
_Siblings = tuple[str, list[str]]


class Tree:
    def __init__(self, listing: FileListing, options: ListingOptions) -> None:
        self.listing, self.options, self.root = listing, options, outline(listing)
        self.structures = _structures(self.root, options.attrs) if options.folds else {}

    def _by_number(self, parent: Branch) -> list[_Siblings]:
        """Each series stands where its first member does."""
        series: dict[Hashable, list[tuple[str, str]]] = {}
        for key, child in parent.children.items():
            found = _NUMBERED.fullmatch(child.label) if self.structures else None
            kind: Hashable = (found[1], found[3], self.structures[child]) if found else key
            series.setdefault(kind, []).append((found[2] if found else "", key))
        siblings = {key: (child.label, [key]) for key, child in parent.children.items()}
        for kind, members in series.items():
            # A pair such as fc1 and fc2 is seldom a series.
            if isinstance(kind, tuple) and len(members) >= (3 if kind[0] or kind[1] else 2):
                numbers = numbers_text(sorted((number for number, _ in members), key=int))
                first, *others = keys = [key for _, key in members]
                siblings[first] = (f"{kind[0]}{numbers}{kind[1]}", keys)
                for key in others:
                    del siblings[key]
        return list(siblings.values())

    def _by_structure(self, parent: Branch, siblings: Iterable[_Siblings], room: int) -> list[_Siblings]:
        """Those of one structure whatever their names, as in `{key,query,value}`, as far as they fit."""
        sets: list[tuple[list[str], list[str]]] = []
        latest: dict[int, tuple[list[str], list[str]]] = {}
        for label, keys in siblings:
            structure = self.structures[parent.children[keys[0]]]
            alike = latest.get(structure) if len(keys) == 1 else None
            if alike and text_width(escape(",".join([*alike[0], label]))) + len("{} ×9") <= room:
                alike[0].append(label)
                alike[1].extend(keys)
                continue
            sets.append(([label], list(keys)))
            if len(keys) == 1:
                latest[structure] = sets[-1]
        return [(f"{{{','.join(labels)}}}" if labels[1:] else labels[0], keys) for labels, keys in sets]

    def _children(self, fold: Fold, room: int, is_dense: bool) -> list[Fold]:
        parent = fold.first
        if not parent.children or fold.level == self.options.depth:
            return []
        siblings = self._by_number(parent)
        if is_dense and parent.separator == ".":
            siblings = self._by_structure(parent, siblings, room)
        children = [
            Fold(
                escape(label),
                len(keys),
                [branch.children[key] for branch in fold.branches for key in keys],
                fold.level + 1,
            )
            for label, keys in siblings
        ]
        if self.options.by_size:
            children.sort(key=lambda child: -child.copies * child.first.totals.listed_bytes)
        return children

    def _shortened(self, fold: Fold, room: int, is_dense: bool) -> list[tuple[Fold, list[Fold]]]:
        """The rows for a fold, each with its children. A shared start of few names gets no row of its own."""
        while True:
            children = self._children(fold, room - _INDENT, is_dense)
            is_pair = len(children) == 2 and not any(child.first.children for child in children)
            if fold.first.entry is not None or not (len(children) == 1 or is_pair):
                return [(fold, children)]
            joined = list(map(fold.joined_to, children))
            if any(text_width(each.label + each.times) > room for each in joined):
                return [(fold, children)]
            if is_pair:
                return [(each, []) for each in joined]
            fold = joined[0]

    def _rows(self, room: int, is_dense: bool) -> list[TreeRow]:
        rows: list[TreeRow] = []
        top = Fold(escape(self.root.label), 1, [self.root], 0)
        waiting = [("", "", top, self._children(top, room - _INDENT, is_dense))]
        while waiting:
            twig, trunk, fold, children = waiting.pop()
            is_cut = bool(fold.first.children) and not children
            rows.append(TreeRow(twig, trunk + "│  " if children else trunk, fold, is_cut))
            left = room - len(trunk) - _INDENT
            below = [row for child in children for row in self._shortened(child, left, is_dense)]
            for at, row in enumerate(reversed(below)):
                waiting.append(
                    (trunk + "├─ ", trunk + "│  ", *row) if at else (trunk + "└─ ", trunk + "   ", *row)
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
                TreeRow("", "", Fold(escape(entry.address), 1, [branch], 0))
                for entry, branch in zip(entries, alone, strict=True)
            ]
        rows = self._rows(room, is_dense=False)
        return self._rows(room, is_dense=True) if self.structures and len(rows) > SCREEN_ROWS else rows
