"""One command line as it runs: what it must release, and what the error handler needs to know."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from tensorcli.core.interrupts import Cancellation
from tensorcli.ops.context import RunContext, RunSettings
from tensorcli.render.progress import TerminalProgress
from tensorcli.render.terminal import Terminal


class Invocation(ExitStack):
    def __init__(
        self,
        execute: Callable[["Invocation", Sequence[str]], None],
        cancellation: Cancellation,
        *,
        json: bool = False,
        run: RunContext | None = None,
    ) -> None:
        super().__init__()
        # Runs another command line. It is passed in, because importing it would be circular.
        self.execute = execute
        self.cancellation = cancellation
        self.json = json
        self.terminal = Terminal()
        # Given if the command is to use an engine that is started already.
        self.run = run
        # Set before a result is printed, so that a closed pipe cannot change the answer.
        self.status = 0
        # Called with the message if the command fails.
        self.on_error: Callable[[str], None] | None = None
        # Typer's context, for asking where a value came from.
        self.parsed: Any = None

    def was_typed(self, parameter: str) -> bool:
        return bool(self.parsed.get_parameter_source(parameter).name == "COMMANDLINE")

    def start(self, settings: RunSettings, *, notes: bool = True) -> RunContext:
        if self.run is None:
            progress = self.enter_context(closing(TerminalProgress(self.terminal)))
            self.run = self.enter_context(
                RunContext(
                    settings,
                    on_note=self.terminal.note if notes else None,
                    progress=progress,
                    cancellation=self.cancellation,
                )
            )
        return self.run
