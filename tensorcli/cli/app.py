"""The one error handler: every way that a command can end becomes an exit code here."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import typer

from tensorcli import __version__
from tensorcli.cli.catalog import COMMANDS, load_command
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.process import STDOUT_NAME
from tensorcli.cli.shell_scripts import COMPLETE
from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.core.interrupts import Cancellation
from tensorcli.core.notes import notes_to
from tensorcli.core.urls import conceal_word
from tensorcli.ops.context import explain

_OVERVIEW = """\
Usage: tensorcli COMMAND ADDRESS... [OPTIONS]

  Inspect, print, convert, reduce, sort and compare tensor files of any size.

Commands:
{commands}

Formats:
{formats}

Addresses are FILE[:NAME][[INDEX]]. Quote them for the shell:
  x.npy   'x.npy[0, :, 2:5]'   run.h5:layers/3/out   'shard_*.h5:temp'   -

See a command's options with: tensorcli COMMAND --help
See the version with: tensorcli --version"""


def overview() -> str:
    from tensorcli.formats.table import FORMATS

    rows = (f"  {name:<12} {(load_command(name).help or '').splitlines()[0]}" for name in COMMANDS)
    width = max(len(each.title) for each in FORMATS)
    formats = (
        f"  {each.title:<{width}}  {' '.join(each.suffixes)}"
        + " (read only)" * (not each.writer)
        + " (written only)" * (not each.reader)
        for each in FORMATS
    )
    return _OVERVIEW.format(commands="\n".join(rows), formats="\n".join(formats))


def _unknown(word: str) -> TensorError:
    import difflib

    if word.startswith("-"):
        return TensorError(
            f"{word} comes before a command", "Options go after it: tensorcli COMMAND [OPTIONS]"
        )
    close = difflib.get_close_matches(word.lower(), COMMANDS, 1)
    return TensorError(
        f"'{word}' is not a command",
        f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(COMMANDS)}.",
    )


def execute(call: Invocation, words: Sequence[str]) -> None:
    if not words:
        print(overview(), file=sys.stderr)
        raise TensorError("no command was given")
    name, *arguments = words
    if name == "help" and arguments:
        name, arguments = arguments[0], ["--help"]
    if name in ("--version", "-V"):
        print(f"tensorcli {__version__}")
    elif name in ("--help", "-h", "help"):
        print(overview())
    elif name == COMPLETE:
        from tensorcli.cli.completion.shells import answer

        answer(call.terminal, arguments)
    elif name not in COMMANDS:
        raise _unknown(name)
    else:
        command = load_command(name)
        with command.make_context(f"tensorcli {name}", arguments, obj=call) as context:
            command.invoke(context)


def _message(error: Exception, call: Invocation, words: Sequence[str]) -> str:
    if isinstance(error, OSError) and error.filename == STDOUT_NAME:
        return str(TensorError(f"{STDOUT_NAME}: {error.strerror}", "Send it elsewhere."))
    if explained := explain(error) if call.run is None else call.run.explain(error):
        return str(explained)
    if isinstance(error, typer.TyperException):
        was_split = any(word.count("[") > word.count("]") for word in words)
        hint = "Quote an address that has spaces." if was_split else f"See: tensorcli {words[0]} --help"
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
        with call, notes_to(call.terminal.note), suppress(typer.Exit):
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
