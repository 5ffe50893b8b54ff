"""The viewer's window: the lines of each of its parts, and any prompt or page of text in front of them."""

from typing import Literal

from tensorcli.render.reports.lines import (
    Line,
    clipped,
    flow,
    joined,
    pad_right,
    spaces,
    styled,
    width_of,
    wrap,
)
from tensorcli.render.reports.styles import ACCENT, CURSOR, FAINT, STRONG
from tensorcli.render.words import counted, escape
from tensorcli.viewer import facts, jumps, keys
from tensorcli.viewer.browser import Browser

# Progress is shown only for a job that has taken this many seconds, so that quick ones do not flash.
_QUIET = 0.15
# On a narrower screen, the tree is hidden while the keys move in the values.
_ROOM_FOR_BOTH = 100
_KEY_GAP = "  "
_HELP_MARGIN = 9
_PROMPTS = {"/": "filter: ", "g": "go to: "}
_PAGE_KEYS = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -15, "pagedown": 15, "space": 15}


def _hint(key: str, words: str) -> Line:
    return styled(key, ACCENT + STRONG) + styled(f" {words}") if words else []


def _help(width: int) -> list[Line]:
    rows = [*keys.MOVING_HELP, *((" ".join(key.characters), key.help) for key in keys.KEYS)]
    rows.append(("q", "Quit, and print the address of what is in view"))
    return [
        line
        for name, text in rows
        for line in wrap(
            styled(text), width, pad_right(styled(name, ACCENT + STRONG), _HELP_MARGIN), spaces(_HELP_MARGIN)
        )
    ]


class ScreenLayout:
    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        # The key that opened the prompt, and what has been typed into it.
        self.prompt, self.typed = "", ""
        self.page: Literal["", "?", "d"] = ""
        self._page_top, self._page_goes_on = 0, False
        self.wants_to_quit = False

    def press(self, key: str, character: str) -> None:
        """Handle a key. `character` is empty for a key that types nothing."""
        browser = self.browser
        browser.message = []
        if key == "ctrl+c" or (character == "q" and not self.prompt):
            self.wants_to_quit = True
        elif self.prompt:
            self._edit(key, character)
        elif self.page:
            self._page_top += _PAGE_KEYS.get(key, 0)
            self.page = self.page if key in _PAGE_KEYS else ""
        elif character in ("?", "d"):
            self.page, self._page_top = "?" if character == "?" else "d", 0
            browser.describe()
        elif key == "escape":
            self._back()
        elif key in ("tab", "shift+tab"):
            browser.is_in_tree = browser.shows_tree and not browser.is_in_tree
        else:
            self._act(key, "+" if character == "=" else character)

    def _act(self, key: str, character: str) -> None:
        browser = self.browser
        entry = next((each for each in keys.KEYS if character and character in each.characters), None)
        if entry is None:
            browser.jobs.cancel("search")
            keys.move(browser, key)
        elif entry.act is not None:
            entry.act(browser, character != entry.characters[0])
        elif entry.offer(browser):
            self.prompt, self.typed = character, ""
            if character == "/" and browser.tree is not None:
                self.typed, browser.shows_tree, browser.is_in_tree = browser.tree.filter, True, True

    def _back(self) -> None:
        browser = self.browser
        if browser.jobs.cancel("search", "all"):
            browser.say("Stopped.")
        elif browser.shows_tree and not browser.is_in_tree:
            browser.is_in_tree = True
        else:
            self._filter("")

    def _filter(self, text: str) -> None:
        if self.browser.tree is not None and text.strip() != self.browser.tree.filter:
            self.browser.tree.set_filter(text)
            self.browser.follow_cursor()

    def _edit(self, key: str, text: str) -> None:
        browser, prompt = self.browser, self.prompt
        erased = {"backspace": self.typed[:-1], "ctrl+u": "", "escape": ""}
        self.typed = erased.get(key, self.typed + text)
        if key in ("enter", "escape", "tab"):
            self.prompt = ""
        if prompt == "/":
            self._filter(self.typed)
            if key in ("up", "down", "pageup", "pagedown"):
                keys.move(browser, key)
        elif key == "enter" and self.typed.strip() and browser.pane is not None:
            jumps.to_typed(browser, browser.pane, self.typed)

    def paste(self, text: str) -> None:
        if self.prompt:
            self._edit("", " ".join(text.split()))

    def click(self, part: str, x: int, y: int) -> None:
        browser, tree = self.browser, self.browser.tree
        if self.page or self.prompt:
            return
        if part == "tree" and tree is not None and y < len(tree.visible):
            browser.is_in_tree, tree.cursor = True, tree.top + y
            if tree.visible_lines[tree.cursor].branch.children:
                tree.toggle()
            browser.follow_cursor()
        elif part == "main" and browser.pane is not None and browser.pane.data is not None:
            browser.is_in_tree = False
            browser.pane.view.point(x, y - browser.pane.first_line)

    def wheel(self, part: str, key: str) -> None:
        if part in ("tree", "main") and not self.prompt:
            self.browser.is_in_tree = part == "tree"
            for _ in range(3):
                self.press(key, "")

    def tree_width(self, width: int) -> int:
        """The width of the tree, or 0 if it is hidden."""
        tree = self.browser.tree
        if tree is None or not self.browser.shows_tree or self.page:
            return 0
        if width < _ROOM_FOR_BOTH and not self.browser.is_in_tree:
            return 0
        return min(tree.wanted_width, max(12, width // 3))

    def title(self, width: int, height: int) -> list[Line]:
        request, tree = self.browser.catalog.request, self.browser.tree
        parts = [" against ".join(request.addresses)]
        if request.compares:
            parts.append(request.comparing.tolerance_text)
        if tree is not None and len(tree.all_leaves) > 1:
            count = counted(sum(root.totals.tensors for root in tree.roots), "tensor")
            parts.append(f"{len(tree.leaves):,} match '{tree.filter}'" if tree.filter else count)
        right = escape("  ".join(parts[1:]))
        name, room = escape(parts[0]), max(8, width - len(right) - 4)
        name = name if len(name) <= room else f"…{name[1 - room :]}"
        line = styled(f" {name}", CURSOR + STRONG)
        return [line + styled(f"{right} ".rjust(width - width_of(line)), CURSOR)]

    def tree(self, width: int, height: int) -> list[Line]:
        browser = self.browser
        if browser.tree is None or not width:
            return []
        lines = browser.tree.lines(width, height, browser.mark_of, browser.is_in_tree)
        browser.mark_what_is_visible()
        return lines

    def _progress(self, width: int, *lanes: str) -> list[Line]:
        jobs = (job for lane in lanes if (job := self.browser.jobs.running.get(lane)) and job.age > _QUIET)
        return [facts.progress_line(self.browser.console, job, width) for job in jobs][:1]

    def _page(self, width: int, height: int) -> list[Line]:
        browser = self.browser
        if self.page == "?":
            lines = _help(width)
        else:
            lines = facts.details(browser.console, browser.entries, browser.finding, width)
            lines += self._progress(width, "figures", "facts")
        self._page_top = max(0, min(self._page_top, len(lines) - height))
        self._page_goes_on = self._page_top + height < len(lines)
        return lines[self._page_top :]

    def main(self, width: int, height: int) -> list[Line]:
        browser, branch = self.browser, self.browser.branch
        if self.page:
            return self._page(width, height)
        title = [styled(escape(branch.name), STRONG), []] if branch else []
        if browser.error is not None:
            return [
                *title,
                *facts.error_lines(browser.error, width),
                [],
                styled("r reads the file anew.", FAINT),
            ]
        if browser.pane is not None:
            finding = browser.finding
            figures = self._progress(width, "figures") if finding is None else facts.summary(finding, width)
            return browser.pane.lines(figures, width, height, not browser.is_in_tree)
        if branch is not None and "open" not in browser.jobs.running:
            return facts.group_lines(browser.console, branch, browser.entries, width)
        return [*title, *self._progress(width, "list", "open")]

    def status(self, width: int, height: int) -> list[Line]:
        browser = self.browser
        if self.prompt:
            return [styled(_PROMPTS[self.prompt], ACCENT) + styled(escape(self.typed)) + styled(" ", CURSOR)]
        if busy := self._progress(width, "search", "all"):
            return busy
        cursor = browser.pane.at_cursor() if browser.pane and not self.page else []
        if cursor and browser.message and width_of(cursor) + width_of(browser.message) + 3 <= width:
            return [cursor + spaces(3) + browser.message]
        if cursor and browser.pane and not browser.message:
            return [clipped(joined(spaces(3), [cursor, *browser.pane.coordinates(of_plane=True)]), width)]
        return [clipped(browser.message, width)]

    def _hints(self) -> tuple[list[Line], list[Line]]:
        """The footer's key hints: those that are shown if there is room, and those that always are."""
        browser = self.browser
        if self.prompt == "/":
            return [], [_hint("↑↓", "choose"), _hint("Enter", "done"), _hint("Esc", "drop the filter")]
        if self.prompt:
            names = list(filter(None, browser.pane.view.display.names)) if browser.pane else []
            example = "An index such as 0, 3, -1" + (f", or {escape(names[-1])}=VALUE" if names else "")
            return [], [_hint("Enter", "go"), _hint("Esc", "cancel"), styled(example, FAINT)]
        if self.page:
            more = _hint("↓", "more" if self._page_goes_on else "")
            return [], [
                more,
                _hint("↑", "up" if self._page_top else ""),
                _hint("Esc", "back"),
                _hint("q", "quit"),
            ]
        hints = [_hint(key.listed or " ".join(key.characters), key.offer(browser)) for key in keys.KEYS]
        if browser.is_in_tree:
            moving = [_hint("↑↓", "choose"), _hint("Enter", "open")]
        else:
            in_map = browser.pane is not None and browser.pane.is_map
            moving = [
                _hint("←↑↓→", "move"),
                _hint("Enter", "value" if in_map else ""),
                _hint("Tab", "tree" if browser.shows_tree else ""),
            ]
        is_busy = bool(self._progress(80, "search", "all"))
        hints = [_hint("Esc", "stop" if is_busy else ""), *hints[:3], *moving, *hints[3:]]
        return list(filter(None, hints)), [_hint("?", "help"), _hint("q", "quit")]

    def footer(self, width: int, height: int) -> list[Line]:
        hints, last = self._hints()
        while hints and len(flow([*hints, *last], width, _KEY_GAP)) > height:
            hints.pop()
        return flow([*hints, *last], width, _KEY_GAP)
