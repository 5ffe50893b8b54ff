"""Moving the cursor to a value that is asked for: by its index, by its size, or by what is wrong with it."""

import re
from functools import partial

from tensorcli.core.axes import Cut
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import parse_index, select
from tensorcli.core.regions import Index
from tensorcli.ops.reports.inspection import TensorInfo
from tensorcli.ops.show.display import Display
from tensorcli.ops.show.search import find_extreme
from tensorcli.ops.variables.cuts import ScatteredPositions, by_coordinate
from tensorcli.render.words import counted
from tensorcli.viewer.browser import Browser
from tensorcli.viewer.heatmap import HeatView
from tensorcli.viewer.jobs import BRIEFLY
from tensorcli.viewer.pane import TensorPane
from tensorcli.viewer.search import Search, SearchResult, SearchStep, Sought

_NAMED = re.compile(r"[\s,]*([^\s,=]+)\s*=")


def _by_index(pane: TensorPane, text: str) -> Index:
    """Go to an index. The cursor stays where it is on an axis that is left out or is `:`."""
    labels, place = pane.view.display.labels, pane.place
    items = parse_index(",".join(text.strip(" []()").replace(",", " ").split()))
    if None in items:
        raise TensorError("None names no place", "Give a number for each axis, such as 0, 3, 5.")
    if ... not in items and len(items) <= len(place.plane) < len(labels):
        across = dict(zip(place.plane[::-1], items[::-1], strict=False))
        items = tuple(across.get(axis, slice(None)) for axis in range(len(labels)))
    index = list(place.at)
    for axis, item in enumerate(select(items, tuple(max(span[0], span[-1]) + 1 for span in labels))):
        if isinstance(item, range) and item[:1] == range(1):
            continue
        number = item[0] if isinstance(item, range) and item else item
        if not isinstance(number, int) or number not in labels[axis]:
            raise TensorError(f"axis {axis} has no {number} among the positions that are selected")
        index[axis] = labels[axis].index(number)
    return tuple(index)


def _by_names(display: Display, start: Index, text: str) -> Index:
    """Go to `lat=40, time=2020-03`, read as `--sel` reads it.

    An axis without a coordinate takes a position.
    """
    index = list(start)
    before, *parts = _NAMED.split(text)
    if before.strip():
        raise TensorError(f"'{before.strip()}' names no axis")
    for name, value in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        if name not in display.names:
            known = ", ".join(filter(None, display.names))
            raise TensorError(f"no axis is called {name}" + (f"; there are {known}" if known else ""))
        axis = display.names.index(name)
        if axis in display.coordinates:
            picked = by_coordinate(Cut(name, value, True), display.coordinates[axis])
            positions = picked.positions if isinstance(picked, ScatteredPositions) else picked
            index[axis] = positions if isinstance(positions, int) else int(positions[0])
        elif value.isdecimal() and int(value) in display.labels[axis]:
            index[axis] = display.labels[axis].index(int(value))
        else:
            raise TensorError(f"{name} has no coordinate, and no position {value}")
    return tuple(index)


def to_typed(browser: Browser, pane: TensorPane, text: str) -> None:
    def arrive(found: Index | TensorError) -> None:
        if isinstance(found, TensorError):
            browser.say(found.cause.removeprefix("--sel "), is_bad=True)
        else:
            _arrive(browser, pane, "", found)

    display, at = pane.view.display, pane.place.at
    find = partial(_by_names, display, at, text) if "=" in text else partial(_by_index, pane, text)
    browser.jobs.start("search", find, arrive, wait=BRIEFLY)


def _arrive(browser: Browser, pane: TensorPane, what: str, found: Index | TensorError | None) -> None:
    if found is None or isinstance(found, TensorError):
        browser.say(str(found or "No value is finite."), is_bad=True)
        return
    pane.place.go(found)
    browser.is_in_tree = False
    browser.say(what)


def to_extreme(browser: Browser, pane: TensorPane, *, largest: bool) -> None:
    """Go to the smallest or largest value. When both sides are shown, the largest means the worst error."""
    if largest and pane.side == "both":
        finding = browser.finding
        if worst := getattr(finding, "worst", ()):
            _arrive(browser, pane, "the worst", worst[0].at)
        else:
            browser.say("No value fails." if finding else "The comparison is still under way.")
        return
    display = pane.opened.displays["actual" if pane.side == "both" else pane.side]
    find = partial(find_extreme, display.engine, display.values, largest=largest)
    arrive = partial(_arrive, browser, pane, "the largest" if largest else "the smallest")
    browser.jobs.start("search", find, arrive, wait=BRIEFLY)


def into_cell(browser: Browser, pane: TensorPane) -> None:
    """From a heat map to the grid, at the value that gives the cursor's cell its colour."""

    def arrive(found: Index | TensorError) -> None:
        _arrive(browser, pane, "", found)
        browser.settings.is_map = False

    if isinstance(pane.view, HeatView) and pane.data is not None and not isinstance(pane.data, TensorError):
        browser.jobs.start("search", pane.view.finder(pane.data), arrive, wait=BRIEFLY)


def _search_steps(browser: Browser, backwards: bool) -> list[SearchStep]:
    """The tensors to search: from the cursor to the end, then from the start. Links are skipped."""
    tree, current, pane = browser.tree, browser.branch, browser.pane
    if tree is None or current is None:
        return []
    kept = set(tree.leaves)
    order = [
        branch
        for root in tree.roots
        for branch, _ in root.descend()
        if branch is current or (branch in kept and isinstance(branch.entry, TensorInfo))
    ][:: -1 if backwards else 1]
    at, known = order.index(current), browser.findings.get
    steps = [SearchStep(branch, known(branch)) for branch in order[at + 1 :]]
    steps += [SearchStep(branch, known(branch), has_wrapped=True) for branch in order[:at]]
    if current not in kept:
        return steps
    if pane is not None and pane.place.is_chosen:
        rest = [SearchStep(current, known(current), True, pane.place.at)]
    elif browser.found_in is current:
        rest = []
    else:
        return [SearchStep(current, known(current)), *steps]
    return [*rest, *steps, SearchStep(current, known(current), has_wrapped=True)]


def _show_result(browser: Browser, search: Search, count: int, result: SearchResult | TensorError) -> None:
    tree = browser.tree
    if isinstance(result, TensorError) or tree is None:
        browser.say(str(result), is_bad=True)
        return
    unread = f"{result.unreadable:,} could not be read" if result.unreadable else ""
    if result.step is None:
        where = f" in {counted(count - result.unreadable, 'tensor')}" if count > 1 else ""
        if tree.filter and where:
            where += " that the filter leaves"
        text = f"No {search.sought}{where}{'; ' if unread else ''}{unread}."
        browser.say("It could not be read." if unread and count == 1 else text, is_bad=bool(unread))
        return
    end = "start" if search.backwards else "end"
    wrapped = f"passed the {end}, and went round" if result.step.has_wrapped else ""
    browser.say("; ".join(filter(None, (wrapped, unread))))
    tree.reveal(result.step.branch)
    browser.follow_cursor(result.at)
    browser.found_in, browser.is_in_tree = result.step.branch, result.at is None and browser.shows_tree


def to_next(browser: Browser, sought: Sought, *, backwards: bool) -> None:
    search = Search(browser.catalog, sought, backwards, browser.settings.side)
    steps = _search_steps(browser, backwards)
    show = partial(_show_result, browser, search, len({step.branch for step in steps}))
    browser.jobs.start("search", partial(search.through, steps), show, wait=BRIEFLY)
