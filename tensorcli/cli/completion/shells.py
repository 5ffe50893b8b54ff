"""Reading the command line that a shell's script passes on, and answering in the form that it wants."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from typer.core import TyperOption

from tensorcli.cli.catalog import COMMANDS, load_command
from tensorcli.cli.completion.addresses import Candidate, addresses, paths
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import escape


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
            return [
                Candidate(key, _summary(each.help))
                for key, each in options.items()
                if key not in command.unused
            ]
    # All the arguments of a command are completed in the same way.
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


_CURSOR = "\0"


class _Line(NamedTuple):
    before: list[str]
    word: str
    # The quotation mark that is open at the cursor, if one is.
    quote: str


def _parse(text: str) -> _Line:
    for quote in ("", "'", '"'):
        with suppress(ValueError):
            *before, word = shlex.split(text.replace("\\\n", "") + _CURSOR + quote)
            return _Line(before[1:], word.removesuffix(_CURSOR), quote)
    raise AssertionError("one of the quotation marks closes any line")


def _is_finished(found: Candidate) -> bool:
    return not found.text.endswith(("/", ":"))


def _for_bash(found: Candidate, line: _Line, replaced: str) -> str:
    """Bash replaces only what follows a colon, an equals sign or an open quote, and quotes nothing itself."""
    rest = found.text[len(line.word) :]
    # It closes an open quote, though.
    if line.quote == "'":
        return replaced + rest.replace("'", r"'\''")
    if line.quote:
        return replaced + re.sub(r'(["$`\\])', r"\\\1", rest).replace("!", r'"\!"')
    # The prefix that candidates share may end in the middle of a backslash escape.
    if (len(replaced) - len(replaced.rstrip("\\"))) % 2:
        replaced = replaced[:-1]
    return replaced + re.sub(r"([^\w@%+=:,./-])", r"\\\1", rest) + (" " if _is_finished(found) else "")


def _for_zsh(found: Candidate, line: _Line) -> str:
    """A mark for whether a space follows, and the word's last part as `_describe` takes it."""
    start = max(map(line.word.rfind, "/:=")) + 1
    text = re.sub(r"([:\\])", r"\\\1", found.text[start:])
    description = f":{escape(found.description)}" if found.description else ""
    return f"{'.' if _is_finished(found) else '+'}{text}{description}"


def _reply(shell: str, text: str, replaced: str = "") -> list[str]:
    line = _parse(text)
    found = candidates(line.before, line.word)
    if shell == "bash":
        return [_for_bash(each, line, replaced) for each in found]
    if shell == "zsh":
        return [_for_zsh(each, line) for each in found]
    return [f"{each.text}\t{escape(each.description)}" for each in found]


def answer(terminal: Terminal, arguments: Sequence[str]) -> None:
    """The answer for the shell. A failure gives nothing, since a message would garble the typed line."""
    with suppress(Exception):
        terminal.write("".join(f"{line}\n" for line in _reply(*arguments)))
