"""The commands, each loaded when it is first needed, and the help screen that lists them."""

from functools import cache
from importlib import import_module

from tensorcli.cli.declare import Command, build_command

COMMANDS = (
    "inspect",
    "print",
    "view",
    "copy",
    "concat",
    "reduce",
    "sort",
    "scan",
    "transform",
    "create",
    "remove",
    "attr",
    "diff",
    "check",
    "git-diff",
    "engines",
    "completions",
)


@cache
def load_command(name: str) -> Command:
    module = import_module(f"tensorcli.cli.commands.{name.replace('-', '_')}")
    command = build_command(name, module.command, module.EXAMPLES)
    command.everyday = module.EVERYDAY.split()
    command.unused = getattr(module, "UNUSED", "").split()
    return command


def commands_like(word: str) -> list[str]:
    """The command that this may be a misspelling of, as a list of one or none."""
    import difflib

    return difflib.get_close_matches(word.lower(), COMMANDS, 1, cutoff=0.7)


_OVERVIEW = """\
tensorcli shows, compares, converts and computes on tensor files of any size.

Examples:
  tensorcli model.safetensors                     What is in it?
  tensorcli inspect run.h5 --stats                Min, max, mean, NaN counts
  tensorcli print 'run.h5:layers/3/out[0, :4]'    Some of its values
  tensorcli check run.h5                          The first NaN or Inf
  tensorcli diff out.npy golden.npy --rtol 1e-5   Do they match, and why not?
  tensorcli copy model.pt half.npz --dtype f16    Another format, another type
  tensorcli reduce t.nc --op mean --axis time     A mean over an axis
  tensorcli transform a.npy b.npy -e 'x @ y'      Any expression

Usage: tensorcli COMMAND ADDRESS... [OPTIONS]

Commands:
{commands}

An ADDRESS is FILE[:NAME][[INDEX]]. Quote it for the shell:
  x.npy   'x.npy[0, :, 2:5]'   run.h5:layers/3/out   'shard_*.h5:temp'   -

{formats}

See a command's options with: tensorcli COMMAND --help
See the version with: tensorcli --version"""


def overview() -> str:
    import textwrap

    from tensorcli.formats.table import FORMATS

    commands = (f"  {name:<12} {(load_command(name).help or '').splitlines()[0]}" for name in COMMANDS)
    uses = {"Reads and writes": (True, True), "Only reads": (True, False), "Only writes": (False, True)}
    formats = []
    for title, use in uses.items():
        suffixes = [
            s for each in FORMATS if (bool(each.reader), bool(each.writer)) == use for s in each.suffixes
        ]
        suffixes = ["folders" if each == "/" else each for each in suffixes]
        formats += textwrap.wrap(f"{title}: {' '.join(suffixes)}", 79, subsequent_indent="  ")
    return _OVERVIEW.format(commands="\n".join(commands), formats="\n".join(formats))
