"""The keys: what each is called in the footer and in the help, when it is offered, and what it does."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tensorcli.core.dtypes import is_inexact
from tensorcli.render.words import DEFAULT_DIGITS
from tensorcli.viewer import jumps
from tensorcli.viewer.browser import Browser
from tensorcli.viewer.grid import MOST_DIGITS
from tensorcli.viewer.heatmap import HeatView
from tensorcli.viewer.pane import TensorPane
from tensorcli.viewer.search import Sought

# How the keys move the cursor of the values: down and right.
_ARROWS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_AS_IN_VI = {"k": "up", "j": "down", "h": "left", "l": "right", "ctrl+b": "pageup", "ctrl+f": "pagedown"}
_FAR = 1 << 62


class Key(NamedTuple):
    # One character for each key; the second does the opposite of the first.
    characters: str
    help: str
    # Its words in the footer. They are empty where it does not apply, or is too rare to be listed.
    offer: Callable[[Browser], str]
    # Its action, which is told whether the second key was pressed. None if the window handles the key itself.
    act: Callable[[Browser, bool], None] | None = None
    # What the footer calls the keys, if not all of the characters.
    listed: str = ""


def _with_values(browser: Browser) -> TensorPane | None:
    return browser.pane if browser.pane and browser.pane.source_side.values.size else None


def _when(words: Callable[[TensorPane], str]) -> Callable[[Browser], str]:
    return lambda browser: words(pane) if (pane := _with_values(browser)) else ""


def _on_pane(act: Callable[[Browser, TensorPane, bool], None]) -> Callable[[Browser, bool], None]:
    return lambda browser, second: act(browser, pane, second) if (pane := _with_values(browser)) else None


def _search_for(sought: Sought, browser: Browser, backwards: bool) -> None:
    if sought != "failing value" or browser.catalog.request.compares:
        jumps.to_next(browser, sought, backwards=backwards)


def _infinities(browser: Browser) -> str:
    stats = getattr(browser.finding, "stats", None)
    return "next Inf" if stats and stats.posinf + stats.neginf else ""


def _switch_map(browser: Browser, pane: TensorPane, _: bool) -> None:
    browser.settings.is_map = not pane.is_map
    if not pane.has_numbers:
        browser.say("Only numbers make a heat map.")


def _next_side(pane: TensorPane) -> str:
    return pane.sides[(pane.sides.index(pane.side) + 1) % len(pane.sides)]


def _side_words(pane: TensorPane) -> str:
    side = "failures" if pane.is_map and _next_side(pane) == "both" else _next_side(pane)
    return f"show {side}" if len(pane.sides) > 1 else ""


def _switch_side(browser: Browser, pane: TensorPane, _: bool) -> None:
    browser.settings.side = _next_side(pane)


def _zoom(browser: Browser, pane: TensorPane, out: bool) -> None:
    if isinstance(pane.view, HeatView):
        pane.view.zoom += -1 if out else 1


def _zoom_words(pane: TensorPane) -> str:
    view = pane.view
    return "zoom" if isinstance(view, HeatView) and (view.zoom > 0 or view.cell != (1, 1)) else ""


def _region_words(browser: Browser) -> str:
    source = browser.pane.source_side.origin if browser.pane else None
    if source is None or not source.layout.geometry.crops:
        return ""
    return "valid region" if source.region == "full" else "padding"


def _switch_region(browser: Browser, _: bool) -> None:
    if words := _region_words(browser):
        browser.catalog.changes["region"] = "full" if words == "padding" else "valid"
        browser.reopen()


def _encoding_words(pane: TensorPane) -> str:
    """The footer's words for the key that switches between stored and real values."""
    origin = pane.source_side.origin
    if origin.description.stored:
        return "real values"
    return (
        "stored values"
        if origin.encoding.affine or (origin.encoding.applies and origin.encoding.attrs)
        else ""
    )


def _switch_encoding(browser: Browser, pane: TensorPane, _: bool) -> None:
    if _encoding_words(pane):
        browser.catalog.changes["stored"] = not pane.source_side.origin.description.stored
        browser.reopen()


def _switch_log(browser: Browser, _: bool) -> None:
    heat = browser.settings.heat
    browser.settings.heat = heat._replace(value_range=heat.value_range._replace(log=not heat.value_range.log))


def _digits(browser: Browser, more: bool) -> None:
    digits = browser.settings.precision if isinstance(browser.settings.precision, int) else DEFAULT_DIGITS
    browser.settings.precision = max(1, min(MOST_DIGITS, digits + (1 if more else -1)))


def _digit_words(pane: TensorPane) -> str:
    return "digits" if not pane.is_map and is_inexact(pane.source_side.values.dtype) else ""


def _has_many(browser: Browser) -> bool:
    return browser.tree is not None and len(browser.tree.all_leaves) > 1


def _switch_tree(browser: Browser, _: bool) -> None:
    browser.is_in_tree = browser.shows_tree = _has_many(browser) and not browser.shows_tree


def _read_anew(browser: Browser, _: bool) -> None:
    if browser.catalog.streams:
        browser.say("A pipe is read only once.")
    else:
        browser.list()


# The most needed first, since the footer lists as many as it has room for.
KEYS = (
    Key(
        "fF",
        "With EXPECTED: the next or the previous value that fails",
        lambda browser: "next failure" if browser.catalog.request.compares else "",
        partial(_search_for, "failing value"),
        "f",
    ),
    Key(
        "nN",
        "The next or the previous NaN, in this tensor or the others",
        lambda _: "next NaN",
        partial(_search_for, "NaN"),
        "n",
    ),
    Key(
        "iI",
        "The next or the previous infinity, likewise",
        _infinities,
        partial(_search_for, "infinity"),
        "i",
    ),
    Key(
        "m",
        "A heat map of the slice, or its grid",
        _when(lambda pane: ("grid" if pane.is_map else "heat map") if pane.has_numbers else ""),
        _on_pane(_switch_map),
    ),
    Key(
        "e",
        "With EXPECTED: both sides, the error, or one side",
        _when(_side_words),
        _on_pane(_switch_side),
    ),
    Key(
        "[]",
        "The previous or the next slice",
        _when(lambda pane: "slice" if pane.place.slices > 1 else ""),
        _on_pane(lambda _, pane, forward: pane.place.step(1 if forward else -1)),
    ),
    Key("+-", "Zoom the heat map in or out", _when(_zoom_words), _on_pane(_zoom)),
    Key("p", "The whole buffer with its padding, or the valid region", _region_words, _switch_region),
    Key(
        "s",
        "The stored numbers, or the real values",
        _when(_encoding_words),
        _on_pane(_switch_encoding),
    ),
    Key("/", "Filter the names: words, with * and ?", lambda browser: "filter" if _has_many(browser) else ""),
    Key(
        "g",
        "Go to an index, such as 1, 2, -1, or to coordinates: lat=40, time=2020-03",
        _when(lambda pane: "go to" if pane.place.shape else ""),
    ),
    Key(
        "<>",
        "The smallest or the largest value; with both sides, > is the worst",
        _when(lambda pane: ("min, worst" if pane.side == "both" else "min, max") if pane.has_numbers else ""),
        _on_pane(lambda browser, pane, largest: jumps.to_extreme(browser, pane, largest=largest)),
    ),
    Key("d", "Details: attributes, storage, the histogram, why it differs", lambda _: "details"),
    Key(
        "a",
        "Check all tensors, and mark them in the tree",
        lambda browser: "check all" if _has_many(browser) else "",
        lambda browser, _: browser.check_all(),
    ),
    Key(
        "x",
        "Lay other axes across the screen",
        _when(lambda pane: "other axes" if len(pane.place.planes) > 1 else ""),
        _on_pane(lambda _, pane, __: pane.place.turn()),
    ),
    Key(
        "{}",
        "The previous or the next slice along the axis before",
        _when(lambda pane: "outer slice" if len(pane.place.others) > 1 else ""),
        _on_pane(lambda _, pane, forward: pane.place.step(1 if forward else -1, outer=True)),
    ),
    Key(
        "L",
        "A log scale for the heat map, or an even one",
        _when(lambda pane: "log" if pane.is_map else ""),
        _switch_log,
    ),
    Key(",.", "Fewer or more digits", _when(_digit_words), _digits),
    Key("t", "Hide or show the tree", lambda browser: "tree" if _has_many(browser) else "", _switch_tree),
    Key("r", "Read the files anew", lambda _: "reload", _read_anew),
)
MOVING_HELP = (
    ("arrows", "Move; so do h j k l, PgUp, PgDn, Home, End and the mouse"),
    ("Enter", "Open a tensor or a group; in a heat map, go to the cell's value"),
    ("Tab", "Between the tree and the values"),
    ("Esc", "Stop a search, go back to the tree, or drop the filter"),
)


def _move_in_tree(browser: Browser, key: str) -> None:
    if (tree := browser.tree) is None:
        return
    steps = {"up": -1, "down": 1, "pageup": -tree.height, "pagedown": tree.height, "home": -_FAR, "end": _FAR}
    if key in steps:
        tree.move(steps[key])
    elif key == "left":
        tree.fold()
    elif key in ("enter", "right", "space") and (branch := tree.selected) is not None:
        if not branch.children:
            browser.is_in_tree = False
        elif key == "right" and not tree.is_folded(branch):
            tree.move(1)
        else:
            tree.toggle()
    browser.follow_cursor()


def _move_in_values(browser: Browser, pane: TensorPane, key: str) -> None:
    view = pane.view
    far = {"pageup": (-view.page, 0), "pagedown": (view.page, 0), "home": (-_FAR, -_FAR), "end": (_FAR, _FAR)}
    if steps := (_ARROWS | far).get(key):
        view.move(*steps)
    elif key == "enter":
        jumps.into_cell(browser, pane)


def move(browser: Browser, key: str) -> None:
    """Handle the keys that move the cursor, which are not in the table."""
    key = _AS_IN_VI.get(key, key)
    if browser.is_in_tree or (browser.pane is None and browser.shows_tree):
        browser.is_in_tree = True
        _move_in_tree(browser, key)
    elif pane := _with_values(browser):
        _move_in_values(browser, pane, key)
