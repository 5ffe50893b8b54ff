"""The one error handler: every way that a command can end becomes an exit code here."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from typer.exceptions import Exit, TyperException

from tensorcli import __version__
from tensorcli.cli.catalog import COMMANDS, commands_like, load_command, overview
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.process import STDOUT_NAME
from tensorcli.cli.shell_scripts import COMPLETE
from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.interrupts import Cancellation
from tensorcli.core.notes import notes_to
from tensorcli.core.urls import conceal_word
from tensorcli.ops.context import explain


def _unknown(word: str) -> TensorError:
    if word.startswith("-"):
        return TensorError(
            f"{word} comes before a command", "Options go after it: tensorcli COMMAND [OPTIONS]"
        )
    close = commands_like(word)
    return TensorError(
        f"'{word}' is not a command",
        f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(COMMANDS)}.",
    )


class _Guess(Exception):
    """A command line that failed, where we can tell what was meant. Its text is the whole message."""


def _offer_what_was_meant(words: Sequence[str], error: Exception, *, is_parsed: bool) -> None:
    from tensorcli.cli.guesses.correcting import meant_by
    from tensorcli.ops.show.suggestions import shell_words

    if meant := meant_by(words, is_parsed=is_parsed):
        cause = error.format_message() if isinstance(error, TyperException) else error.args[0]
        cause = cause.partition(" (Possible options")[0].rstrip(".")
        raise _Guess(f"{cause}. Did you mean:\n  tensorcli {shell_words(meant)}") from error


def _is_file(words: Sequence[str]) -> bool:
    """Whether the line starts with a file to inspect. A known verb is never taken for a file or folder."""
    from tensorcli.cli.guesses.line import is_address
    from tensorcli.cli.guesses.verbs import start_for

    first, *rest = words
    if any(word in COMMANDS or (start_for(word) and not is_address(word)) for word in rest[:1]):
        return False
    if start_for(first):
        return not rest and is_address(first)
    return is_address(first) or (not first.startswith("-") and any(mark in first for mark in "./:"))


def _run_command(call: Invocation, words: Sequence[str]) -> None:
    name, *arguments = words
    call.parsed = None
    try:
        if name not in COMMANDS:
            raise _unknown(name)
        command = load_command(name)
        with command.make_context(f"tensorcli {name}", arguments, obj=call) as context:
            command.invoke(context)
    except (TensorError, TyperException) as error:
        _offer_what_was_meant(words, error, is_parsed=call.parsed is not None)
        raise


def execute(call: Invocation, words: Sequence[str]) -> None:
    if not words:
        print(overview(), file=sys.stderr)
        raise TensorError("no command was given")
    name, *arguments = words
    if name == "help" and arguments:
        _run_command(call, [arguments[0], "--help"])
    elif name in ("--version", "-V", "version"):
        print(f"tensorcli {__version__}")
    elif name in ("--help", "-h", "help"):
        print(overview())
    elif name == COMPLETE:
        from tensorcli.cli.completion.shells import answer

        answer(call.terminal, arguments)
    else:
        _run_command(call, ["inspect", *words] if name not in COMMANDS and _is_file(words) else words)


def _message(error: Exception, call: Invocation, words: Sequence[str]) -> str:
    if isinstance(error, _Guess):
        return str(error)
    if isinstance(error, OSError) and error.filename == STDOUT_NAME:
        return str(TensorError(f"{STDOUT_NAME}: {error.strerror}", "Send it elsewhere."))
    if explained := explain(error) if call.run is None else call.run.explain(error):
        return str(explained)
    if isinstance(error, TyperException):
        was_split = any(word.count("[") > word.count("]") for word in words)
        name = words[0] if words[0] in COMMANDS else "inspect"
        hint = "Quote an address that has spaces." if was_split else f"See: tensorcli {name} --help"
        if any(word.startswith("-[") for word in words):
            hint = "Index stdin as '/dev/stdin[...]'."
        return f"{error.format_message().rstrip('.')}\n  {hint}"
    cause = f"internal error: {type(error).__name__}: {error}"
    return str(TensorError(cause, "Please report it, with the traceback that --debug gives."))


def _report(error: Exception, call: Invocation, words: Sequence[str]) -> None:
    message = _message(error, call, words)
    if "--debug" in words:
        import traceback

        traceback.print_exception(error)
    # Whatever else has failed, the exit code must still say so.
    with suppress(OSError):
        call.terminal.error(message)
    with suppress(OSError, TensorError):
        if call.on_error is not None:
            call.on_error(message)
    with suppress(OSError):
        if call.json:
            from tensorcli.render.bulk.json_output import write_json

            write_json(
                call.terminal,
                {**({"ok": False} if words[0] in ("diff", "check") else {}), "error": {"message": message}},
            )
        sys.stdout.flush()


def _run(words: Sequence[str], cancellation: Cancellation) -> int:
    call = Invocation(execute, cancellation, json="--json" in words)
    try:
        with call, notes_to(call.terminal.note), suppress(Exit):
            words = list(map(conceal_word, words))
            execute(call, words)
        sys.stdout.flush()
    except Exception as error:
        # A library may have turned the signal's exception into one of its own.
        interrupts.checkpoint()
        # Any other broken pipe, such as a cluster's socket, means that the job was not done.
        if not (isinstance(error, BrokenPipeError) and error.filename == STDOUT_NAME):
            _report(error, call, words)
            return 2
    interrupts.checkpoint()
    return call.status


def main(words: Sequence[str], cancellation: Cancellation | None = None) -> int:
    cancellation = cancellation or Cancellation()
    try:
        with cancellation.active():
            return _run(words, cancellation)
    except interrupts.Interrupted as stop:
        return 128 + stop.number
