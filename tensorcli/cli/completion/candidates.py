"""What can come next on a command line: a command, an option, its value or an address."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from typer.core import TyperOption

from tensorcli.cli.catalog import COMMANDS, load_command
from tensorcli.cli.completion.addresses import Candidate, addresses, paths


def _summary(text: str | None) -> str:
    return re.split(r"[.;]\s|\n", text or "")[0].rstrip(".")


def _commands(word: str) -> Iterator[Candidate]:
    for name in COMMANDS:
        if name.startswith(word):
            yield Candidate(name, _summary(load_command(name).help))


def _values(parameter: Any, context: Any, word: str) -> Iterable[Candidate]:
    if parameter.metavar in ("FILE", "DIR"):
        return paths(word, only_folders=parameter.metavar == "DIR")
    # What comes before an equals sign is the N of `N=VALUE`.
    number, equals, _ = word.rpartition("=")
    if suggested := parameter.shell_complete(context, ""):
        return [Candidate(number + equals + item.value) for item in suggested]
    takes_address = parameter.metavar in ("ADDRESS", "DESTINATION") and parameter.name != "scheduler"
    return addresses(word) if takes_address or not isinstance(parameter, TyperOption) else ()


def _for_command(name: str, before: Sequence[str], word: str) -> Iterable[Candidate]:
    command = load_command(name)
    context = command.context_class(command, **command.context_settings)
    parameters = command.get_params(context)
    options = {key: each for each in parameters if isinstance(each, TyperOption) for key in each.opts}
    valued = {key: each for key, each in options.items() if not each.is_flag}
    arguments = [each for each in parameters if not isinstance(each, TyperOption)]
    if "--" not in before:
        key, equals, value = word.partition("=")
        if before and before[-1] in valued:
            return _values(valued[before[-1]], context, word)
        if equals and key in valued:
            return [each._replace(text=f"{key}={each.text}") for each in _values(valued[key], context, value)]
        if word.startswith("-") or not arguments:
            return [Candidate(key, _summary(each.help)) for key, each in options.items()]
    # The arguments of one command are all of a kind.
    return _values(arguments[0], context, word)


def candidates(before: Sequence[str], word: str) -> list[Candidate]:
    """The ways to finish `word`, which follows `tensorcli` and the words `before`."""
    found: Iterable[Candidate] = ()
    if not before and word.startswith("-"):
        found = [Candidate("--help"), Candidate("--version")]
    elif not before or list(before) == ["help"]:
        found = _commands(word)
    elif before[0] in COMMANDS:
        found = _for_command(before[0], before[1:], word)
    # Control characters from a file must not reach the terminal.
    return [each for each in found if each.text.startswith(word) and each.text.isprintable()]
