"""The shells' side of completion: their scripts, and the lines that each wants back.

A script only passes on the command line up to the cursor, so it does not age when commands change.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorcli.cli.catalog import COMPLETE
from tensorcli.cli.completion import candidates
from tensorcli.cli.completion_addresses import Candidate
from tensorcli.core.errors import listen_to_notes
from tensorcli.render.terminal import escape, write

SCRIPTS = {
    "bash": rf"""# Made by: tensorcli completions bash
_tensorcli() {{
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        COMPREPLY+=("$line")
    done < <("${{1/#\~/$HOME}}" {COMPLETE} bash "${{COMP_LINE:0:COMP_POINT}}" "$2" 2>/dev/null </dev/null)
}}
complete -o nospace -F _tensorcli tensorcli
""",
    "zsh": rf"""#compdef tensorcli
# Made by: tensorcli completions zsh
_tensorcli() {{
    local line="${{words[1,CURRENT-1]}} $QIPREFIX$PREFIX"
    local -a found finished unfinished
    found=(${{(f)"$(${{~${{(Q)words[1]}}}} {COMPLETE} zsh "$line" 2>/dev/null </dev/null)"}})
    finished=(${{${{(M)found:#.*}}#.}})
    unfinished=(${{${{(M)found:#+*}}#+}})
    compset -P '*[/:=]'
    _describe tensorcli finished -- unfinished -S ''
}}
if [[ $funcstack[1] == _tensorcli ]]; then
    _tensorcli "$@"
else
    compdef _tensorcli tensorcli
fi
""",
    "fish": rf"""# Made by: tensorcli completions fish
function __tensorcli_complete
    set -l program (commandline --current-process --tokenize | string replace -r '^~' $HOME)[1]
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    $program {COMPLETE} fish "$line" 2>/dev/null </dev/null
end
complete --command tensorcli --no-files --keep-order --arguments '(__tensorcli_complete)'
""",
}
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


def answer(arguments: Sequence[str]) -> None:
    """Anything but candidates would garble the line that is being typed, so a failure gives nothing."""
    listen_to_notes(lambda text: None)
    with suppress(Exception):
        write("".join(f"{line}\n" for line in _reply(*arguments)))
