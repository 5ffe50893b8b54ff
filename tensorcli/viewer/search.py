"""A search for the next NaN, infinity or failing value, which goes on from one tensor to the next."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.dtypes import is_inexact
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Index
from tensorcli.kernels.locating import is_infinite, is_nan
from tensorcli.ops.reports.inspection import TensorInfo
from tensorcli.ops.reports.outline import Branch
from tensorcli.ops.reports.verdicts import Comparison
from tensorcli.ops.show.search import find_next
from tensorcli.viewer.catalog import Catalog, Measurement
from tensorcli.viewer.jobs import announce

Sought = Literal["NaN", "infinity", "failing value"]


class SearchStep(NamedTuple):
    """One tensor to search."""

    branch: Branch
    # What is known of it already.
    finding: Measurement | None
    # Whether to search only after the index `after`. A failure of the tensor as a whole then does not count.
    resumes: bool = False
    after: Index | None = None
    # Whether the search has passed the end of the list, and started again.
    has_wrapped: bool = False


class SearchResult(NamedTuple):
    """Where a search stopped, and how many tensors it could not read."""

    # None if nothing was found.
    step: SearchStep | None
    # None for a tensor that fails as a whole, such as by its shape.
    at: Index | None
    unreadable: int


def _is_known_to_lack(finding: Measurement | None, sought: Sought) -> bool:
    if isinstance(finding, TensorInfo) and (stats := finding.stats):
        return not (stats.nan if sought == "NaN" else stats.posinf + stats.neginf)
    return isinstance(finding, Comparison) and finding.ok and sought == "failing value"


class Search(NamedTuple):
    """A search through tensors, forwards or backwards."""

    catalog: Catalog
    sought: Sought
    backwards: bool
    # Where two are compared, the side in which NaN and infinities are sought.
    side: str

    def _search(self, step: SearchStep) -> tuple[bool, Index | None]:
        """Whether this tensor has what is sought, and at which index."""
        row = self.catalog.row_of(step.branch)
        assert row is not None
        opened, engine, found = self.catalog.open(row), self.catalog.work.engine, None
        if self.sought != "failing value":
            side = opened.sides.get(self.side) or next(iter(opened.sides.values()), None)
            if side is not None and is_inexact(side.values.dtype):
                test = is_nan if self.sought == "NaN" else is_infinite
                found = find_next(engine, [side.values], test, step.after, backwards=self.backwards)
            return found is not None, found
        if opened.judge is not None:
            tensors = [side.values for side in opened.sides.values()]
            found = find_next(engine, tensors, opened.judge, step.after, backwards=self.backwards)
        is_settled = opened.pair is not None and not opened.pair.options.tolerance.judges_whole
        if found is not None or step.resumes or is_settled:
            return found is not None, found
        verdict = step.finding or self.catalog.measure(row)
        if not isinstance(verdict, Comparison) or verdict.ok:
            return False, None
        return True, verdict.worst[0].at if verdict.worst else None

    def through(self, steps: Sequence[SearchStep]) -> SearchResult:
        unreadable = set()
        for number, step in enumerate(steps, 1):
            interrupts.checkpoint()
            announce(f"tensor {number:,} of {len(steps):,}" if len(steps) > 2 else "")
            try:
                is_there, at = (
                    (False, None) if _is_known_to_lack(step.finding, self.sought) else self._search(step)
                )
            except (TensorError, OSError):
                unreadable.add(step.branch)
                continue
            if is_there:
                return SearchResult(step, at, len(unreadable))
        return SearchResult(None, None, len(unreadable))
