"""One run of a command: what it must release, and what the error handler needs to know."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from tensorcli.engines.base import Engine


class Run(ExitStack):
    def __init__(
        self,
        execute: Callable[["Run", Sequence[str]], None],
        *,
        json: bool = False,
        engine: Engine | None = None,
    ) -> None:
        super().__init__()
        self.execute = execute
        self.json = json
        # Given if the run is to use an engine that is started already.
        self.engine = engine
        # Set before a result is printed, so that a closed pipe cannot change the answer.
        self.status = 0
        # Called with the message if the command fails.
        self.on_error: Callable[[str], None] | None = None
        # Typer's context, for asking where a value came from.
        self.context: Any = None

    def was_typed(self, parameter: str) -> bool:
        return bool(self.context.get_parameter_source(parameter).name == "COMMANDLINE")
