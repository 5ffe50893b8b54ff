"""The viewer's state: what is open and what is known of it. Background jobs update it as the cursor moves."""

import time
from collections.abc import Sequence
from functools import partial

from rich.console import Console

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Index
from tensorcli.ops.reports.inspection import Entry, GroupInfo, TensorInfo
from tensorcli.ops.reports.outline import Branch
from tensorcli.render.reports.lines import Line, styled
from tensorcli.render.reports.styles import BAD, WARN
from tensorcli.render.words import counted, escape
from tensorcli.viewer import facts
from tensorcli.viewer.catalog import Catalog, Measurement, OpenedRow
from tensorcli.viewer.jobs import BRIEFLY, BackgroundJobs, announce
from tensorcli.viewer.name_tree import NameTree
from tensorcli.viewer.pane import TensorPane, ViewSettings

# Tensors of up to this many values are checked for NaN as soon as their names are on the screen.
_SMALL = 1 << 16
# A larger tensor is measured only once the cursor has stayed on it for this many seconds.
_RESTING = 0.1
_LANES_OF_A_ROW = ("open", "values", "cursor", "coordinates", "figures", "facts", "search")


def _is_small(branch: Branch) -> bool:
    return isinstance(branch.entry, TensorInfo) and branch.entry.values <= _SMALL


class Browser:
    def __init__(self, catalog: Catalog, jobs: BackgroundJobs, console: Console) -> None:
        self.catalog, self.jobs, self.console = catalog, jobs, console
        request = catalog.request
        self.settings = ViewSettings(request.starts_as_map, request.precision, request.heat)
        # None while the files are being listed, or if that failed.
        self.tree: NameTree | None = None
        # The branch that is open. It has a pane, or else an error, or else the entries of a group.
        self.branch: Branch | None = None
        self.pane: TensorPane | None = None
        self.error: TensorError | None = None
        self.entries: Sequence[Entry] = ()
        self.findings: dict[Branch, Measurement] = {}
        # The groups that hold a tensor with something wrong, and the word for it.
        self.with_problems: dict[Branch, str] = {}
        # The message from the last key, or else the notes on what is open.
        self.message: Line = []
        self.listing_notes: dict[str, None] = {}
        self.is_in_tree = self.shows_tree = False
        # Where a search stopped last, so that the next goes on from there.
        self.found_in: Branch | None = None
        self.has_listed = False
        self._last_pane: TensorPane | None = None
        # The name and the filter to restore after the files are read again.
        self._left_at: tuple[object, str] = None, ""
        self._marking: list[Branch] = []

    @property
    def finding(self) -> Measurement | None:
        return self.findings.get(self.branch) if self.branch else None

    def say(self, text: str, *, is_bad: bool = False) -> None:
        self.message = styled(escape(text), BAD if is_bad else WARN)

    def list(self, wait: float = 0) -> None:
        """Read the files anew, and come back to the same name."""
        self.jobs.cancel(*self.jobs.running)
        if self.tree is not None:
            self._left_at = self.branch and self.branch.name, self.tree.filter
        name, text = self._left_at
        self._last_pane = self.pane or self._last_pane
        self.tree = self.branch = self.pane = self.error = None

        def listed(tree: NameTree | TensorError) -> None:
            if isinstance(tree, TensorError):
                self.error = tree
                return
            if not self.has_listed:
                self.is_in_tree = self.shows_tree = len(tree.all_leaves) > 1
            self.tree, self.has_listed = tree, True
            if text:
                tree.set_filter(text)
            if same := next((branch for branch in tree.parents if branch.name == name), None):
                tree.reveal(same)
            self.reopen()
            if self.listing_notes:
                self.say(f"note: {next(iter(self.listing_notes))}")

        work = lambda: NameTree(self.catalog.list())  # noqa: E731
        self.jobs.start("list", work, listed, wait=wait, on_note=self.listing_notes.setdefault)

    def reopen(self) -> None:
        """Open the current tensor again, after a change in how the files are read."""
        self.jobs.cancel("marks", "all")
        self.findings, self.with_problems, self._marking = {}, {}, []
        self.branch = None
        self.follow_cursor()

    def follow_cursor(self, at: Index | None = None) -> None:
        """Open the row under the tree's cursor, and cancel the work on the row that it has left."""
        branch = self.tree.selected if self.tree else None
        if branch is self.branch and self.pane and at is not None:
            self.pane.place.go(at)
        if branch is self.branch and (self.pane or at is None):
            return
        self.jobs.cancel(*_LANES_OF_A_ROW)
        self._last_pane = self.pane or self._last_pane
        self.branch, self.pane, self.error, self.entries, self.found_in = branch, None, None, (), None
        if branch is None or (row := self.catalog.row_of(branch)) is None:
            return
        if isinstance(branch.entry, GroupInfo):
            self.describe()
            return
        notes: list[str] = []
        opened = partial(self._opened, branch, at, notes)
        self.jobs.start(
            "open", partial(self.catalog.open_to_show, row), opened, wait=BRIEFLY, on_note=notes.append
        )

    def _opened(
        self, branch: Branch, at: Index | None, notes: Sequence[str], opened: OpenedRow | TensorError
    ) -> None:
        if isinstance(opened, TensorError):
            self.error = opened
            self._record(self.findings, self.with_problems, branch, opened)
            return
        if not opened.sides:
            self.describe()
            return
        self.pane = TensorPane(opened, self.settings, self.jobs, self.console)
        if self._last_pane is not None:
            self.pane.continue_from(self._last_pane)
        if at is not None:
            self.pane.place.go(at)
        if notes and not self.message:
            self.say(f"note: {notes[0]}")
        if branch not in self.findings or facts.problem_word(self.findings[branch]) == "error":
            self._measure("figures", [branch], pause=0 if _is_small(branch) else _RESTING)

    def describe(self) -> None:
        """Fetch the attributes and the other stated facts of what is open."""

        def described(entries: Sequence[Entry] | TensorError) -> None:
            if isinstance(entries, TensorError):
                self.error = entries
            else:
                self.entries = entries

        if row := self.branch and self.catalog.row_of(self.branch):
            self.jobs.start("facts", partial(self.catalog.describe, row), described, wait=BRIEFLY)

    def _record(
        self,
        findings: dict[Branch, Measurement],
        with_problems: dict[Branch, str],
        branch: Branch,
        finding: Measurement,
    ) -> None:
        findings[branch] = finding
        if self.tree is not None and (word := facts.problem_word(finding)):
            with_problems.update(dict.fromkeys(self.tree.ancestors(branch), word))

    def _measure(self, lane: str, branches: Sequence[Branch], pause: float = 0) -> None:
        # `reopen` replaces these. A job that it cancels must keep writing to the old ones.
        findings, with_problems = self.findings, self.with_problems

        def measure() -> None:
            time.sleep(pause)
            for number, branch in enumerate(branches, 1):
                interrupts.checkpoint()
                announce(f"tensor {number:,} of {len(branches):,}" if len(branches) > 1 else "")
                if (lane == "figures" or branch not in findings) and (row := self.catalog.row_of(branch)):
                    finding = self.jobs.attempt(partial(self.catalog.measure, row))
                    interrupts.checkpoint()
                    self._record(findings, with_problems, branch, finding)

        def measured(_: object) -> None:
            if lane == "all":
                bad = sum(bool(facts.problem_word(findings.get(branch))) for branch in branches)
                verdict = (
                    f"{bad:,} of them {'is' if bad == 1 else 'are'} marked in red" if bad else "all is well"
                )
                self.say(f"Checked {counted(len(branches), 'tensor')}: {verdict}.", is_bad=bad > 0)

        is_quick = lane == "figures" and not pause
        self.jobs.start(lane, measure, measured, wait=BRIEFLY if is_quick else 0)

    def check_all(self) -> None:
        if self.tree is not None:
            self._measure("all", [leaf for leaf in self.tree.leaves if isinstance(leaf.entry, TensorInfo)])

    def mark_what_is_visible(self) -> None:
        visible = (
            [tree_line.branch for tree_line in self.tree.visible] if self.tree and self.shows_tree else []
        )
        if (small := list(filter(_is_small, visible))) != self._marking:
            self._marking = small
            if unknown := [branch for branch in small if branch not in self.findings]:
                self._measure("marks", unknown, pause=_RESTING)

    def mark_of(self, branch: Branch) -> Line:
        if self.tree is not None and self.tree.is_folded(branch):
            return styled(self.with_problems.get(branch, ""), BAD)
        return facts.mark(self.findings.get(branch))
