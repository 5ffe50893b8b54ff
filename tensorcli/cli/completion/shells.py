"""Reading the command line that a shell's script passes on, and answering in the form that it wants."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorcli.cli.completion.addresses import Candidate
from tensorcli.cli.completion.candidates import candidates
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import escape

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
    # Candidates can have in common the backslash of an escape, and no more of it.
    if (len(replaced) - len(replaced.rstrip("\\"))) % 2:
        replaced = replaced[:-1]
    return replaced + re.sub(r"([^\w@%+=:,./-])", r"\\\1", rest) + " " * _is_finished(found)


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
    """Anything but candidates would garble the line that is being typed, so a failure gives nothing."""
    with suppress(Exception):
        terminal.write("".join(f"{line}\n" for line in _reply(*arguments)))
