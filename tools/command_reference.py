"""The command reference, from the declarations that --help is made of."""

import re
from collections import Counter
from textwrap import dedent

from tensorcli.cli.catalog import COMMANDS, load_command

_INTRODUCTION = """\
# Commands

<!-- Made from the code by: python -m tools.refresh_docs -->

Options go after the command. `tensorcli COMMAND --help-all` prints the same text as this page, and
`tensorcli --version` the version. See [Addresses](addresses.md) for what ADDRESS, SOURCE and DESTINATION
may be, and for the ways to write a dtype, a shape or a size.
"""


# Where the manual has the rules that a command's help is too short for.
_RULES = {
    "inspect": "viewing.md#inspect",
    "print": "viewing.md#print",
    "view": "viewing.md#the-viewer",
    "copy": "writing.md",
    "concat": "writing.md#joining",
    "reduce": "computing.md#reduce-and-scan",
    "sort": "computing.md#sort",
    "scan": "computing.md#reduce-and-scan",
    "transform": "computing.md#expressions",
    "create": "computing.md#create",
    "remove": "writing.md#removing",
    "attr": "writing.md#changing-attributes",
    "diff": "comparing.md",
    "check": "comparing.md#check",
    "git-diff": "comparing.md#git-diff",
    "engines": "engines.md#checking-an-engine",
    "completions": "install.md#tab-completion",
}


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
    for paragraph in command.help.split("\n\n"):
        # Click's mark for a paragraph that is to be shown as it is.
        is_code = paragraph.startswith("\b")
        yield f"```sh{dedent(paragraph[1:])}\n```" if is_code else _prose(paragraph)
    if command.name in _RULES:
        yield f"See [the full rules]({_RULES[command.name]})."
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
    # Two groups have one title where some commands take an option more. A link can lead to only one of them.
    for title in dict(shared):
        rows = {term: text for other, group in shared if other == title for term, text in group}
        parts += [f"### {title}", _table("Options", rows.items())]
    return "\n\n".join(parts) + "\n"
