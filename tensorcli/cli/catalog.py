"""The commands, each loaded when it is first needed."""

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
    return build_command(name, module.command, module.EXAMPLES)
