"""Correcting a guessed command line: moving each word to where our command expects it."""

import re
from collections.abc import Sequence
from contextlib import suppress

import typer

from tensorcli.cli.catalog import COMMANDS, commands_like, load_command
from tensorcli.cli.guesses.line import CommandLine, exists, is_address, is_index, is_numbers
from tensorcli.cli.guesses.options import read_line
from tensorcli.cli.guesses.verbs import start_for
from tensorcli.core.dtypes import parse_dtype
from tensorcli.core.errors import TensorError
from tensorcli.kernels.reducers import OPS


def _is_dtype(word: str) -> bool:
    with suppress(TensorError):
        return bool(parse_dtype(word).itemsize)
    return False


def _is_figures(word: str) -> bool:
    return is_numbers(word) or re.fullmatch(r"[\d.,]+|\w+(,\w+)+", word) is not None


def _imply(line: CommandLine, options: Sequence[str]) -> None:
    for name, after in zip(options, [*options[1:], "--"], strict=False):
        value = None if after.startswith("--") else after
        if name in ("--head=", "--tail="):
            # As in `head -5` and `tail -n 5`.
            typed = line.take("--head") or line.take_loose(is_numbers)
            line.add(name[:-1], (typed or str(value)).lstrip("-"))
        elif name.startswith("--") and name.endswith("="):
            line.loose_as(name[:-1], _is_figures)
            if value is not None:
                line.add(name[:-1], value)
        elif name.startswith("--"):
            line.add(name, value)
    if percents := line.take("--percent"):
        line.add("--q", ",".join(f"{float(each) / 100:g}" for each in percents.split(",")))


def _change_command(line: CommandLine, verb: str) -> None:
    """Some verbs mean one command or another, by what they are given."""
    if verb == "cat" and len(line.addresses) > 1:
        line.command = "concat"
    elif line.command == "print" and (output := line.take_output(1)):
        line.command = "copy"
        line.addresses.append(output)
    elif verb in ("transpose", "t") and not line.has("--transpose"):
        line.command = "transform"
        line.add("--expr", "x.T")


def _inputs_wanted(line: CommandLine, verb: str) -> int:
    """The fewest addresses that must be inputs, so that a misspelt input is not suggested as the output."""
    if line.command == "transform":
        names = re.findall(r"\b[xyz]\b", dict(line.options).get("--expr") or "")
        return "xyz".index(max(names, default="x")) + 1
    if verb == "reduce" and line.has("--across"):
        return len(line.addresses)
    is_pattern = any("*" in each for each in line.addresses)
    return 2 if (line.command == "concat" or line.has("--across")) and not is_pattern else 1


def _place_output(line: CommandLine, verb: str) -> None:
    if line.command in ("copy", "create"):
        if len(line.addresses) < (2 if line.command == "copy" else 1):
            line.addresses.append(line.take("--output") or line.new_output())
    elif line.command in ("concat", "reduce", "sort", "scan", "transform"):
        if output := line.take_output(_inputs_wanted(line, verb)):
            line.add("--output", output)
        elif line.command == "concat":
            line.add("--output", line.new_output())


def _place_loose_words(line: CommandLine) -> None:
    if line.command == "reduce":
        line.loose_as("--op", OPS.__contains__)
        line.loose_as("--axis", is_numbers)
    elif line.command == "transform":
        line.loose_as("--expr", re.compile(r"\bx\b").search)
    elif line.command == "create":
        line.loose_as("--shape", is_numbers)
    if line.command in ("copy", "create"):
        line.loose_as("--dtype", _is_dtype)
    if line.command != "attr" and line.addresses:
        while selection := line.take_loose(re.compile(r"\w+=.+").fullmatch):
            line.options.append(("--isel" if ":" in selection else "--sel", selection))
        if index := line.take_loose(is_index):
            line.add("--index", index)
        # A word with a dot may as well be a file that is not there, such as `x.nyp`.
        if name := line.take_loose(re.compile(r"[\w/*-]+").fullmatch):
            line.add("--name", name)


def _narrow_addresses(line: CommandLine) -> None:
    head, tail = line.take("--head"), line.take("--tail")
    index = line.take("--index") or (f":{head}" if head else None) or (f"-{tail}:" if tail else None)
    line.narrow(name=line.take("--name"), index=index)


def _with_verb_first(words: Sequence[str]) -> list[str]:
    """Move the verb to the front, in `tensorcli x.npy mean` or `tensorcli --json inspect x.npy`."""
    words = list(words[1:] if words[0] == "cdo" else words)
    verbs = (
        at for at, word in enumerate(words) if word in COMMANDS or (start_for(word) and not is_address(word))
    )
    at = 0 if words and start_for(words[0]) else next(verbs, 0)
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]


def _mended(words: Sequence[str]) -> tuple[CommandLine, CommandLine] | None:
    """The line as it was typed, and as it was meant."""
    verb, *rest = _with_verb_first(words) or [""]
    if is_address(verb) and verb not in COMMANDS and not start_for(verb):
        verb, rest = "inspect", [verb, *rest]
    start = [verb] if verb in COMMANDS else start_for(verb)
    if not (start := start or commands_like(verb)):
        return None
    # ncdump's -h asks for the header, which is all that inspect shows.
    rest = [word for word in rest if (verb, word) != ("ncdump", "-h")]
    line = read_line(start[0], rest)
    _imply(line, start[1:])
    _change_command(line, verb.lower())
    _place_loose_words(line)
    _narrow_addresses(line)
    _place_output(line, verb)
    return read_line(start[0], rest), line


def _is_valid(line: CommandLine) -> bool:
    name, *arguments = line.words()
    inputs = [] if name == "create" else line.addresses[:1]
    if (line.loose and name != "attr") or not all(map(exists, inputs)):
        return False
    with load_command(name).make_context(name, arguments):
        return True


def meant_by(words: Sequence[str], *, is_parsed: bool) -> list[str] | None:
    """The words of the command that was meant, if that can be told and they are a valid line.

    With `is_parsed`, the options were right as they stood. Only a word out of place can then be at fault.
    """
    with suppress(TensorError, ValueError, typer.TyperException):
        if (found := _mended(words)) is None:
            return None
        typed, meant = found
        is_in_place = sorted(typed.words()) == sorted(meant.words()) and typed.loose == meant.loose
        is_in_place = is_in_place and _with_verb_first(words) == list(words)
        if not (is_parsed and is_in_place) and _is_valid(meant):
            return meant.words()
    return None
