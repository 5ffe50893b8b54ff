"""The command reference, from the declarations that --help is made of."""

import re
from collections import Counter

from tensorcli.cli.catalog import COMMANDS, load_command

_INTRODUCTION = """\
# Commands

<!-- Made from the code by: python -m tools.refresh_docs -->

Options go after the command. `tensorcli COMMAND --help-all` prints the same text as this page, and
`tensorcli --version` the version. See [Addresses](addresses.md) for what ADDRESS, SOURCE and DESTINATION
may be, and for the ways to write a dtype, a shape or a size.
"""


def _prose(text):
    """Help text, with its options as code and nothing else read as Markdown."""
    text = re.sub(r"([*<\[|~])", r"\\\1", text)
    return re.sub(r"(?<![\w-])(--[a-z][a-z-]*|-o\b|TENSORCLI_\w+)", r"`\1`", text)


def _link(title):
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{title.partition(' (')[0]}](#{anchor})"


def _table(heading, rows):
    escaped = ((term.replace("|", r"\|"), _prose(text)) for term, text in rows)
    return "\n".join(
        [f"| {heading} | Meaning |", "|---|---|", *(f"| `{t}` | {text} |" for t, text in escaped)]
    )


def _groups(command):
    return [(title, tuple(rows)) for title, rows in command.sections(None).items()]


def _section(command, shared):
    yield f"## {command.name}"
    yield f"```text\ntensorcli {command.name} {' '.join(command.collect_usage_pieces(None))}\n```"
    yield _prose(command.help)
    for title, rows in _groups(command):
        if (title, rows) not in shared:
            yield _table(title, rows)
    if links := [_link(title) for title, rows in _groups(command) if (title, rows) in shared]:
        yield f"Shared options: {', '.join(links)}."
    yield f"```sh\n{command.epilog}\n```"


def reference():
    commands = [load_command(name) for name in COMMANDS]
    uses = Counter(group for command in commands for group in _groups(command))
    shared = [group for group in uses if uses[group] > 1 and group[0] not in ("Arguments", "Options")]
    summaries = [f"| {_link(each.name)} | {_prose(each.help.splitlines()[0])} |" for each in commands]
    parts = [_INTRODUCTION.rstrip(), "\n".join(["| Command | What it does |", "|---|---|", *summaries])]
    for command in commands:
        parts += _section(command, shared)
    parts.append("## Shared options")
    for title, rows in shared:
        parts += [f"### {title}", _table("Options", rows)]
    return "\n\n".join(parts) + "\n"
