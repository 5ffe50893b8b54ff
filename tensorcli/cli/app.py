"""The one error handler: every way that a command can end becomes an exit code here."""

import errno
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import typer

from tensorcli.cli.dispatch import execute
from tensorcli.cli.invocation import Run
from tensorcli.cli.stdio import STDOUT_NAME
from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError, listen_to_notes
from tensorcli.render.terminal import print_error, print_note, set_color

_MAX_NOTES = 20
_SYSTEM_HINTS = {
    errno.ENOSPC: "Free some space, or choose another destination or --scratch.",
    errno.EDQUOT: "Free some space, or choose another destination or --scratch.",
    errno.EFBIG: "Raise `ulimit -f`, or choose another file system for the destination or --scratch.",
    errno.EACCES: "Check the permissions.",
    errno.EMFILE: "Raise `ulimit -n`, or lower --threads.",
}


def _note_printer() -> Callable[[str], None]:
    """Says each thing once, and stops before notes about thousands of tensors bury the result."""
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said and len(said) <= _MAX_NOTES:
            said.add(text)
            print_note(text if len(said) <= _MAX_NOTES else "there are more notes, which are not shown")

    return say


def _message(error: Exception, run: Run, words: Sequence[str]) -> str:
    explained = run.engine.explain(error) if run.engine is not None else None
    if isinstance(error, TensorError) or explained:
        return str(explained or error)
    if isinstance(error, typer.TyperException):
        was_split = any(word.count("[") > word.count("]") for word in words)
        hint = "Quote an address that has spaces." if was_split else f"See: tensorcli {words[0]} --help"
        if any(word.startswith("-[") for word in words):
            hint = "Index stdin as '/dev/stdin[...]'."
        return f"{error.format_message().rstrip('.')}\n  {hint}"
    if isinstance(error, OSError) and error.errno:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        hint = "Send it elsewhere." if error.filename == STDOUT_NAME else _SYSTEM_HINTS.get(error.errno, "")
        return str(TensorError(cause, hint))
    if isinstance(error, MemoryError):
        return "out of memory. Lower --memory or --threads."
    cause = f"internal error: {type(error).__name__}: {error}"
    return str(TensorError(cause, "Please report it, with the traceback that --debug gives."))


def _report(error: Exception, run: Run, words: Sequence[str]) -> None:
    message = _message(error, run, words)
    if "--debug" in words:
        import traceback

        traceback.print_exception(error)
    # Whatever else has failed, the exit code must still say so.
    with suppress(OSError):
        print_error(message)
    with suppress(OSError, TensorError):
        if run.on_error is not None:
            run.on_error(message)
    with suppress(OSError):
        if run.json:
            from tensorcli.render.bulk.json_output import write_json

            write_json(
                {**({"ok": False} if words[0] in ("diff", "check") else {}), "error": {"message": message}}
            )
        sys.stdout.flush()


def _run(words: Sequence[str]) -> int:
    run = Run(execute, json="--json" in words)
    try:
        with run, np.errstate(all="ignore"), suppress(typer.Exit):
            execute(run, words)
        sys.stdout.flush()
    except Exception as error:
        # A library may have turned the signal's exception into one of its own.
        interrupts.checkpoint()
        # Any other broken pipe, such as a cluster's socket, means that the job was not done.
        if not (isinstance(error, BrokenPipeError) and error.filename == STDOUT_NAME):
            _report(error, run, words)
            return 2
    interrupts.checkpoint()
    return run.status


def main(words: Sequence[str]) -> int:
    set_color("auto")
    listen_to_notes(_note_printer())
    try:
        return _run(words)
    except interrupts.Interrupted as stop:
        return 128 + stop.number
