"""One run of the viewer, from taking the terminal over to giving it back."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from rich.console import Console

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.interrupts import Cancellation
from tensorcli.core.resources import usable_cpus
from tensorcli.ops.context import RunContext, RunSettings
from tensorcli.ops.show.suggestions import describing_flags, shell_words
from tensorcli.render.terminal import Terminal, is_terminal
from tensorcli.render.words import escape
from tensorcli.viewer.browser import Browser
from tensorcli.viewer.catalog import Catalog, Request
from tensorcli.viewer.jobs import BackgroundJobs, JobProgress
from tensorcli.viewer.screen import ScreenLayout

# Each thread holds blocks of its own, and more would take the processor from the screen.
_MOST_THREADS = 4
# Seconds to wait for the listing before the screen opens, so that quick files never show it empty.
_LISTING_WAIT = 0.3
_STDIN = {"-", "/dev/stdin"}


@contextmanager
def browsing(
    request: Request, settings: RunSettings, console: Console, cancellation: Cancellation | None = None
) -> Iterator[Browser]:
    """A browser that has not listed its files yet. Its jobs end, and its files close, with the block."""
    settings = settings._replace(threads=settings.threads or min(_MOST_THREADS, usable_cpus()))
    with (
        RunContext(settings, progress=JobProgress(), cancellation=cancellation) as run,
        closing(Catalog(run, request)) as catalog,
        closing(BackgroundJobs(run)) as jobs,
    ):
        yield Browser(catalog, jobs, console)


def _require_terminal(streams: Sequence[str], terminal: Terminal) -> None:
    has_keys = sys.stdin.isatty() or not _STDIN.isdisjoint(streams)
    if not (has_keys and is_terminal(terminal.err)):
        is_dumb = has_keys and terminal.err.isatty()
        remedy = (
            "TERM says that this one is dumb."
            if is_dumb
            else "In a script or a pipe, use inspect, print or diff."
        )
        raise TensorError("view needs a terminal", remedy)


@contextmanager
def _on_the_terminal(terminal: Terminal) -> Iterator[None]:
    """Textual draws on stderr, but takes keys from stdin and the size from stdout, which may be pipes."""
    kept = os.dup(1)
    if not sys.stdin.isatty():
        os.dup2(os.open(os.ttyname(terminal.err.fileno()), os.O_RDWR), 0)
    os.dup2(terminal.err.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _leave(browser: Browser, terminal: Terminal) -> None:
    for text in list(browser.listing_notes):
        terminal.note(text)
    if (pane := browser.pane) is not None:
        terminal.write(f"{escape(pane.address())}\n")
        if flags := describing_flags(pane.source_side.origin):
            terminal.note(f"it was read with {shell_words(flags)}")
    elif browser.branch is not None and (address := browser.catalog.address_of(browser.branch)):
        terminal.write(f"{escape(address)}\n")


def view(request: Request, settings: RunSettings, terminal: Terminal, cancellation: Cancellation) -> None:
    with browsing(request, settings, terminal.console(terminal.err, 80), cancellation) as browser:
        _require_terminal(browser.catalog.streams, terminal)
        browser.list(wait=_LISTING_WAIT)
        # Finish reading a pipe first. It may be stdin, where the keys will come from.
        while browser.catalog.streams and (job := browser.jobs.running.get("list")):
            job.finished.wait()
            browser.jobs.collect()
        if browser.has_listed or browser.error is None:
            from tensorcli.viewer.app import Viewer

            app = Viewer(ScreenLayout(browser), lambda: bool(cancellation.signal), terminal.err.encoding)
            # A signal must not cut Textual short, or the terminal would be left as it is.
            with _on_the_terminal(terminal), interrupts.deferred():
                app.run()
            cancellation.checkpoint()
            if app.return_code:
                raise TensorError(
                    "internal error in the viewer", "Please report it, with the traceback above."
                )
        if browser.error is not None and not browser.has_listed:
            raise browser.error
        _leave(browser, terminal)
