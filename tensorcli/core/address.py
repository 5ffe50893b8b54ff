"""The text of an address, `FILE[:NAME][[INDEX]]`, and of names and patterns. Nothing here looks at a file."""

import os
import re
from collections.abc import Callable, Container
from functools import cache
from typing import Any, NamedTuple

STDIO = "-"
_NUMBERS = re.compile("([0-9]+)")


class Address(NamedTuple):
    file: str
    # May still end in brackets: only the file can tell whether they are a part of the name.
    name: str | None = None
    index_text: str | None = None


def split_index(text: str) -> tuple[str, str | None]:
    """Take a trailing `[INDEX]` off."""
    start = text.rfind("[")
    if start < 0 or not text.endswith("]"):
        return text, None
    # An index with a list in it is taken whole, so that it is refused for what it is.
    depth = 0
    for at in reversed(range(len(text))):
        if not (depth := depth + (text[at] == "]") - (text[at] == "[")):
            start = at
            break
    return text[:start], text[start + 1 : -1]


def colon_splits(text: str) -> list[Address]:
    """Every way to split the text at a colon into a file and a name, with the shortest file first."""
    return [Address(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":"]


def readings(text: str) -> list[Address]:
    """The possible meanings of the text, best first. The caller takes the first whose file exists."""
    path, index = split_index(text)
    indexed = [] if index is None else [Address(path, None, index)]
    return [Address(text), *indexed, *reversed(colon_splits(text))]


def absolute(path: str) -> str:
    """An absolute path that keeps `..`. `os.path.abspath` drops it, which is wrong after a symlink."""
    if not path.startswith("/"):
        path = f"{os.getcwd().rstrip('/')}/{path}"
    return path if "/.." in path else os.path.normpath(path)


def normal_name(name: str) -> str:
    return name and "/".join([part for part in name.split("/") if part not in ("", ".")])


def join_name(group: str, name: str) -> str:
    return f"{group}/{name}" if group and name else group or name


def relative_name(name: str, group: str) -> str:
    return name[len(group) :].lstrip("/")


def is_within(target: str, group: str) -> bool:
    """Whether a link's target is absolute, and is that group or under it."""
    return f"{target}/".startswith(f"/{group}/" if group else "/") and bool(target)


def ancestors(name: str) -> list[str]:
    """The groups that hold `name`, outermost first, without the root."""
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


def missing_groups(group: str, known: Container[str]) -> list[str]:
    """`group` and its parents, outermost first, leaving out those that are known already."""
    missing = []
    while group and group not in known:
        missing.append(group)
        group = group.rpartition("/")[0]
    return missing[::-1]


def natural_key(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts `layer2` before `layer10`."""
    parts: list[Any] = _NUMBERS.split(text.replace("/", "\0"))
    for at in range(1, len(parts), 2):
        digits = parts[at].lstrip("0")
        parts[at] = len(digits), digits
    return parts, text


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


def may_match_below(pattern: str, group: str) -> bool:
    """Whether a name in `group` could match."""
    for part, name in zip(pattern.split("/"), group.split("/"), strict=False):
        if "**" in part:
            break
        if not name_matcher(part)(name):
            return False
    return True


@cache
def name_matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a name, or a group that holds it, matches. `*` and `?` stop at a slash and `**` does not."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", re.sub(r"\*{3,}", "**", normal_name(pattern)))
    body = "".join(wildcards.get(part) or re.escape(part) for part in parts)
    expression = re.compile(f"{body}(?:/.*)?", re.S)
    return lambda name: expression.fullmatch(name) is not None
