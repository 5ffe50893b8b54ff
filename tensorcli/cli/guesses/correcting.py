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

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?")


def _is_dtype(word: str) -> bool:
    with suppress(TensorError):
        return bool(parse_dtype(word).itemsize)
    return False


def _is_figures(word: str) -> bool:
    return is_numbers(word) or re.fullmatch(r"[\d.,]+|\w+(,\w+)+", word) is not None


def _rows(end: str, count: str, *, is_option: bool) -> str:
    """The index for `head` or `tail`. `head -n -2` is all but two, and `tail -n +3` starts at the third."""
    number = abs(int(count))
    if end == "--head=":
        return f":{int(count) if is_option else number}"
    if count.startswith("+"):
        return f"{max(0, number - 1)}:"
    return f"-{number}:" if number else ":0"


def _join_numbers(line: CommandLine) -> None:
    """As in `reshape x.npy 6 10`."""
    numbers = [word for word in line.loose if re.fullmatch(r"-?\d+", word)]
    if line.command in ("copy", "create") and len(numbers) > 1:
        line.loose = [*(word for word in line.loose if word not in numbers), ",".join(numbers)]


def _imply(line: CommandLine, options: Sequence[str]) -> None:
    for name, after in zip(options, [*options[1:], "--"], strict=False):
        value = None if after.startswith("--") else after
        if name in ("--head=", "--tail="):
            # As in `head -5` and `tail -n 5`.
            is_option = line.has("--head")
            typed = line.take("--head") or line.take_loose(is_numbers)
            line.add("--index", _rows(name, typed or str(value), is_option=is_option))
        elif name.startswith("--") and name.endswith("="):
            line.loose_as(name[:-1], _is_figures)
            if value is not None:
                line.add(name[:-1], value)
        elif name.startswith("--"):
            line.add(name, value)
    if "--percent=" in options and (percents := line.take("--percent") or line.take("--q")):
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


def _place_operands(line: CommandLine) -> None:
    """Numbers stand for the inputs that an implied expression lacks, as in `clip x.npy 0 1`."""
    expression = line.take("--expr") or ""
    for name in "xyz"[max(1, sum(map(exists, line.addresses))) :]:
        if re.search(rf"\b{name}\b", expression) and (number := line.take_loose(_NUMBER.fullmatch)):
            expression = re.sub(rf"\b{name}\b", number, expression)
    line.add("--expr", expression)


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
        if verb not in COMMANDS and line.command != "concat" and not line.has("--across"):
            _require_inputs(line, _inputs_wanted(line, verb))


def _require_inputs(line: CommandLine, wanted: int) -> None:
    """One more file is an output that exists, as in `sqrt x.npy y.npy`, so it gets a new name."""
    if line.command == "transform" and len(line.addresses) < wanted:
        raise TensorError("an input is lacking")
    if len(line.addresses) == wanted + 1 and not line.has("--output"):
        line.addresses.pop()
        line.add("--output", line.new_output())
    elif len(line.addresses) > wanted:
        raise TensorError("there are too many inputs")


def _place_option_values(line: CommandLine) -> None:
    if line.command == "reduce":
        line.loose_as("--op", OPS.__contains__)
        line.loose_as("--axis", is_numbers)
    elif line.command in ("scan", "sort"):
        line.loose_as("--axis", is_numbers)
    elif line.has("--histogram"):
        line.loose_as("--bins", str.isdecimal)
    elif line.command == "transform":
        line.loose_as("--expr", re.compile(r"\bx\b").search)
    elif line.command == "create":
        line.loose_as("--shape", is_numbers)
    if line.command in ("copy", "create"):
        line.loose_as("--dtype", _is_dtype)


def _place_selections(line: CommandLine, verb: str) -> None:
    if line.command != "attr" and line.addresses:
        while selection := line.take_loose(re.compile(r"\w+=.+").fullmatch):
            if selection.startswith("axis="):
                raise TensorError("this is NumPy's keyword, and no axis is called so")
            line.options.append(("--isel" if ":" in selection or verb == "isel" else "--sel", selection))
        if line.command in ("transform", "create") and any(map(_NUMBER.fullmatch, line.loose)):
            raise TensorError("this number is an argument, as in `round x.npy 2`, and no index")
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
    if words[0] == "cdo":
        # CDO's operators may have a dash.
        words = [
            word[1:] if re.fullmatch(r"-\w{3,}", word) and start_for(word[1:]) else word for word in words[1:]
        ]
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
    _join_numbers(line)
    _imply(line, start[1:])
    if "--expr" in start:
        _place_operands(line)
    _change_command(line, verb.lower())
    _place_option_values(line)
    _place_selections(line, verb)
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
