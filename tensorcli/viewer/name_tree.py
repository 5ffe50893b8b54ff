"""The tree of names: what is unfolded, what the filter leaves, and where the cursor is."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import set_cell_size
from rich.style import Style

from tensorcli.ops.reports.inspection import LinkInfo, TensorInfo
from tensorcli.ops.reports.outline import Branch
from tensorcli.render.reports.lines import Line, clipped, pad_right, restyled, styled, text_width, width_of
from tensorcli.render.reports.styles import CURSOR, FAINT, GROUP, RESTING_CURSOR
from tensorcli.render.words import escape

# Levels are unfolded at the start as long as the tree stays within so many lines.
_FIRST_LINES = 100
_NARROWEST, _ROOM_FOR_MARK = 20, 7


class TreeLine(NamedTuple):
    """One line of the tree. A group with a single member shares that member's line."""

    branch: Branch
    level: int
    label: str


def _is_leaf(branch: Branch) -> bool:
    return isinstance(branch.entry, TensorInfo | LinkInfo)


def _shortened(name: str, width: int) -> str:
    """Cut out the middle of a name. The end is kept, since names often differ only there."""
    if text_width(name) <= width or width < 2:
        return name
    start = set_cell_size(name, (width - 1) // 2)
    return f"{start}…{set_cell_size(name[::-1], width - 1 - text_width(start))[::-1]}"


def _matcher(text: str) -> Callable[[str], bool]:
    """A test for the filter: each word must be somewhere in the name, in any case.

    `*` and `?` are wildcards.
    """
    words = [re.compile(fnmatch.translate(f"*{word.replace('[', '[[]')}*"), re.I) for word in text.split()]
    return lambda name: all(word.match(name) for word in words)


class NameTree:
    def __init__(self, roots: Sequence[Branch]) -> None:
        self.roots = roots
        self.parents: dict[Branch, Branch] = {}
        self.all_leaves: list[Branch] = []
        for branch, _ in (each for root in roots for each in root.descend()):
            self.parents.update(dict.fromkeys(branch.children.values(), branch))
            if _is_leaf(branch):
                self.all_leaves.append(branch)
        # The tensors and links that pass the filter; and the same with the groups above them.
        self.leaves, self._kept = self.all_leaves, set[Branch]()
        self.filter = ""
        self._unfolded: set[Branch] = set()
        self._unfolded_by_hand = self._unfolded
        self.visible_lines: list[TreeLine] = []
        self.cursor = self.top = 0
        self.height = 1
        self._unfold_first_levels()
        self.reveal(next((leaf for leaf in self.leaves if isinstance(leaf.entry, TensorInfo)), None))
        self.wanted_width = self._width_to_fit()

    @property
    def selected(self) -> Branch | None:
        return self.visible_lines[self.cursor].branch if self.visible_lines else None

    @property
    def visible(self) -> list[TreeLine]:
        return self.visible_lines[self.top : self.top + self.height]

    def ancestors(self, branch: Branch) -> Iterator[Branch]:
        while branch in self.parents:
            yield (branch := self.parents[branch])

    def _members(self, branches: Sequence[Branch], level: int) -> list[TreeLine]:
        visible_lines = []
        for branch in branches:
            if self.filter and branch not in self._kept:
                continue
            label = branch.label + (branch.separator if branch in self.parents else ":")
            while len(branch.children) == 1:
                (branch,) = branch.children.values()
                label += branch.label + branch.separator
            visible_lines.append(TreeLine(branch, level, label))
        return visible_lines

    def _walk(self, is_unfolded: Callable[[TreeLine], bool]) -> Iterator[TreeLine]:
        tops = self.roots if len(self.roots) > 1 else list(self.roots[0].children.values())
        waiting = self._members(tops, 0)[::-1]
        while waiting:
            yield (tree_line := waiting.pop())
            if tree_line.branch.children and is_unfolded(tree_line):
                waiting += self._members(list(tree_line.branch.children.values()), tree_line.level + 1)[::-1]

    def _rebuild(self) -> None:
        self.visible_lines = list(self._walk(lambda tree_line: tree_line.branch in self._unfolded))

    def _unfold_first_levels(self) -> None:
        self._rebuild()
        while folded := [
            tree_line.branch for tree_line in self.visible_lines if self.is_folded(tree_line.branch)
        ]:
            if len(self.visible_lines) + sum(len(branch.children) for branch in folded) > _FIRST_LINES:
                return
            self._unfolded.update(folded)
            self._rebuild()

    def _width_to_fit(self) -> int:
        """The tree's width. Only the first names count, so that scrolling does not change it."""
        first = (
            tree_line
            for tree_line, _ in zip(self._walk(lambda tree_line: True), range(_FIRST_LINES), strict=False)
        )
        widths = (2 * tree_line.level + 3 + text_width(tree_line.label) for tree_line in first)
        return max(_NARROWEST, max(widths, default=0) + _ROOM_FOR_MARK)

    def is_folded(self, branch: Branch) -> bool:
        return bool(branch.children) and branch not in self._unfolded

    def reveal(self, branch: Branch | None) -> None:
        """Put the cursor on a branch, or on the first line if the filter leaves it out."""
        self._unfolded.update(self.ancestors(branch) if branch else ())
        self._rebuild()
        self.cursor = next(
            (at for at, tree_line in enumerate(self.visible_lines) if tree_line.branch is branch), 0
        )

    def move(self, by: int) -> None:
        self.cursor = max(0, min(len(self.visible_lines) - 1, self.cursor + by))

    def toggle(self) -> None:
        if (branch := self.selected) is not None:
            self._unfolded ^= {branch}
            self.reveal(branch)

    def fold(self) -> None:
        """Fold the group at the cursor, or go to the one above it."""
        if (branch := self.selected) is None:
            return
        if branch.children and not self.is_folded(branch):
            self.toggle()
        else:
            level = self.visible_lines[self.cursor].level
            above = (at for at in reversed(range(self.cursor)) if self.visible_lines[at].level < level)
            self.cursor = next(above, self.cursor)

    def set_filter(self, text: str) -> None:
        selected, self.filter = self.selected, text.strip()
        self.leaves, self._unfolded = self.all_leaves, self._unfolded_by_hand
        if self.filter:
            matches, has_files = _matcher(self.filter), len(self.roots) > 1
            self.leaves = [
                leaf
                for root in self.roots
                for leaf, _ in root.descend()
                if _is_leaf(leaf) and matches(f"{root.label}:{leaf.name}" if has_files else leaf.name)
            ]
            self._kept = {each for leaf in self.leaves for each in (leaf, *self.ancestors(leaf))}
            self._unfolded = set(self._kept)
            if selected is None or not _is_leaf(selected) or selected not in self._kept:
                selected = next(iter(self.leaves), None)
        self.reveal(selected)

    def _line(self, tree_line: TreeLine, width: int, mark: Line, cursor: Style | None) -> Line:
        branch, entry = tree_line.branch, tree_line.branch.entry
        sign = "▸ " if self.is_folded(branch) else "▾ " if branch.children else "  "
        indent = " " * min(tree_line.level * (2 if width >= self.wanted_width else 1), width // 3) + sign
        room = width - width_of(mark) - 1
        name = _shortened(escape(tree_line.label), room - len(indent))
        label = styled(name, None if _is_leaf(branch) else GROUP)
        line = styled(indent, FAINT) + label
        extra = ""
        if isinstance(entry, LinkInfo):
            extra = f" → {escape(entry.target)}"
        elif isinstance(entry, TensorInfo) and entry.shape is not None:
            extra = f" {entry.shape}" if width_of(line) + len(str(entry.shape)) < room else ""
        line = pad_right(clipped(line + styled(extra, FAINT), room), room)
        return (restyled(line, cursor) if cursor else line) + styled(" ") + mark

    def lines(
        self, width: int, height: int, mark_of: Callable[[Branch], Line], has_focus: bool
    ) -> list[Line]:
        self.height = max(1, height)
        self.top = max(
            0, self.cursor - self.height + 1, min(self.top, self.cursor, len(self.visible_lines) - height)
        )
        cursor = CURSOR if has_focus else RESTING_CURSOR
        lines = [
            self._line(tree_line, width, mark_of(tree_line.branch), cursor if at == self.cursor else None)
            for at, tree_line in enumerate(self.visible, self.top)
        ]
        return lines or [styled(" No name matches.", FAINT)]
