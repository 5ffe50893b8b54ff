"""The viewer without a terminal, driven by Textual's pilot: for its pictures, and for its tests."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from unittest import mock

from textual.geometry import Region

from tensorcli.cli.app import main
from tensorcli.render.terminal import make_console
from tensorcli.viewer.app import Viewer
from tensorcli.viewer.screen import ScreenLayout
from tensorcli.viewer.session import browsing


@contextmanager
def browser_for(*words, color=True):
    """What `tensorcli view WORDS` would open."""
    with mock.patch("tensorcli.viewer.session.view") as view:
        assert main(["view", *map(str, words)]) == 0
    request, settings, *_ = view.call_args.args
    with browsing(request, settings, make_console(80, color=color, true_color=True)) as browser:
        browser.list()
        yield browser


class Driven:
    def __init__(self, pilot):
        self.pilot, self.app, self.browser = pilot, pilot.app, pilot.app.browser

    async def settle(self):
        """Until no job is left, and all is drawn."""
        while True:
            await self.pilot.pause(0)
            if not (self.app.is_stale or self.browser.jobs.running):
                return
            await asyncio.sleep(0.01)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def resize(self, width, height):
        await self.pilot.resize_terminal(width, height)
        await self.pilot.pause()
        await self.settle()

    def lines(self, *names):
        """The segments of each line of some panes, or of the whole screen."""
        rows = {}
        for name, pane in self.app.panes.items():
            if pane.display and (name in names or not names):
                for y, strip in enumerate(pane.render_lines(Region(0, 0, *pane.region.size)), pane.region.y):
                    rows.setdefault(y, []).extend(strip)
        return [rows[y] for y in sorted(rows)]

    def text(self, *names):
        return "\n".join("".join(part.text for part in line).rstrip() for line in self.lines(*names))


@asynccontextmanager
async def viewing(*words, size=(80, 24), color=True):
    with browser_for(*words, color=color) as browser:
        async with Viewer(ScreenLayout(browser)).run_test(size=size) as pilot:
            driven = Driven(pilot)
            await driven.settle()
            await driven.resize(*size)
            yield driven
