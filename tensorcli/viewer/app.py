"""The Textual application: it lays the panes out, and passes keys, clicks and finished jobs on."""

from collections.abc import Callable
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tensorcli.render.reports.lines import Line
from tensorcli.render.terminal import encoded
from tensorcli.viewer.screen import ScreenLayout

_TICK_SECONDS = 0.1
# From this width on, one line holds the keys.
_WIDE = 150
_UNICODE = "utf-8"


class Pane(Widget):
    """Shows the lines that `draw` gives for its size. They are segments, so nothing is read as markup."""

    ALLOW_SELECT = False

    def __init__(self, name: str, draw: Callable[[int, int], list[Line]]) -> None:
        super().__init__(id=name)
        self.part, self.draw = name, draw
        self.lines: list[Line] = []

    def redraw(self, *, color: bool, encoding: str) -> None:
        width, height = self.size
        lines = self.draw(width, height)[:height] if width and height else []
        lines += [[]] * (height - len(lines))
        if not color:
            lines = [list(Segment.remove_color(line)) for line in lines]
        if encoding != _UNICODE:
            lines = [
                [Segment(encoded(text, encoding).decode(encoding), style) for text, style, _ in line]
                for line in lines
            ]
        before, self.lines = self.lines, lines
        for y, line in enumerate(self.lines):
            if before[y : y + 1] != [line]:
                self.refresh(Region(0, y, width, 1))

    def render_line(self, y: int) -> Strip:
        line = Segment.apply_style(self.lines[y] if y < len(self.lines) else [], self.rich_style)
        return Strip(line).adjust_cell_length(self.size.width, self.rich_style)

    def on_resize(self) -> None:
        assert isinstance(self.app, Viewer)
        self.app.changed()


class Viewer(App[None], inherit_bindings=False):
    # The terminal's own colours suit any background.
    CSS = """
    Screen { background: ansi_default; color: ansi_default; overflow: hidden; }
    Pane { height: 1; padding: 0 1; }
    #title { padding: 0; }
    Horizontal, #tree, #main { height: 1fr; }
    #tree { box-sizing: content-box; padding: 0 1 0 0; border-right: solid ansi_bright_black; }
    #tree.ascii { border-right: ascii ansi_bright_black; }
    #main { width: 1fr; }
    """
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [("ctrl+z", "suspend_process")]

    def __init__(
        self, shown: ScreenLayout, is_stopped: Callable[[], bool] = bool, encoding: str = _UNICODE
    ) -> None:
        """`is_stopped` tells whether a signal has come."""
        super().__init__(ansi_color=True)
        self.shown, self.browser, self.is_stopped = shown, shown.browser, is_stopped
        self.encoding = encoding
        # In the order of drawing, since the status line and the footer describe what the main pane has just
        # drawn.
        draws = (shown.title, shown.tree, shown.main, shown.status, shown.footer)
        self.panes = {draw.__name__: Pane(draw.__name__, draw) for draw in draws}
        self.is_stale = False

    def compose(self) -> ComposeResult:
        title, tree, main, status, footer = self.panes.values()
        tree.set_class(self.encoding != _UNICODE, "ascii")
        self._arrange()
        yield from (title, Horizontal(tree, main), status, footer)

    def on_mount(self) -> None:
        self.browser.jobs.wake = lambda: self.call_later(self.changed)
        self.set_interval(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        if self.is_stopped():
            self.exit()
        elif self.browser.jobs.running:
            self.changed()

    def changed(self) -> None:
        """Draw once the keys that are waiting have been answered."""
        if not self.is_stale:
            self.is_stale = True
            self.call_later(self._redraw)

    def _arrange(self) -> None:
        tree, footer, width = self.panes["tree"], self.panes["footer"], self.shown.tree_width(self.size.width)
        tree.display, tree.styles.width = width > 0, width
        footer.styles.height = 1 if self.size.width >= _WIDE or self.size.height < 16 else 2

    def _redraw(self) -> None:
        self.is_stale = False
        self.browser.jobs.collect()
        if self.shown.wants_to_quit or (self.browser.error and not self.browser.has_listed):
            self.exit()
        self._arrange()
        for pane in self.panes.values():
            pane.redraw(color=self.browser.console.color_system is not None, encoding=self.encoding)

    def on_key(self, event: events.Key) -> None:
        if event.key != "ctrl+z":
            event.prevent_default()
            self.shown.press(event.key, event.character if event.character and event.is_printable else "")
            self.changed()

    def on_paste(self, event: events.Paste) -> None:
        self.shown.paste(event.text)
        self.changed()

    def on_click(self, event: events.Click) -> None:
        if isinstance(pane := event.widget, Pane):
            self.shown.click(pane.part, *(event.screen_offset - pane.content_region.offset))
            self.changed()

    def _scroll(self, event: events.MouseEvent, key: str) -> None:
        if isinstance(pane := self.get_widget_at(*event.screen_offset)[0], Pane):
            self.shown.wheel(pane.part, key)
            self.changed()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._scroll(event, "down")

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._scroll(event, "up")
