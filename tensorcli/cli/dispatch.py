"""From the first word of a command line to what it asks for: a command, help or the version."""

import sys
from collections.abc import Sequence

from tensorcli import __version__
from tensorcli.cli.catalog import COMMANDS, load_command
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.shell_scripts import COMPLETE
from tensorcli.core.errors import TensorError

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
