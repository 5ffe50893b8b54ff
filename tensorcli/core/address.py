"""`FILE[:NAME][[INDEX]]`: splitting an address, its patterns, and natural order."""

import glob
import os
import re
import stat
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tensorcli.core.errors import TensorError

STDIO = "-"
STORE_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_KNOWN_SUFFIX = re.compile(
    r"\.(npy|npz|h5|hdf5|hdf|he5|h5ad|nc|nc4|mat|safetensors|safetensors\.index\.json|zarr/?|bin|raw)\Z", re.I
)


class Address(NamedTuple):
    file: str
    # May still end in brackets: only the file can tell whether they are a part of the name.
    name: str | None = None
    index_text: str | None = None


def file_kind(path: str) -> int | None:
    """One of `stat`'s S_IF constants, or None if the path leads to nothing."""
    try:
        return stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return None


def is_file(path: str) -> bool:
    """Whether `path` is something to open: a file, a pipe, or a folder that is a store."""
    kind = file_kind(path)
    if kind == stat.S_IFDIR:
        return any(os.path.exists(os.path.join(path, marker)) for marker in STORE_MARKERS)
    return kind is not None


def split_index(text: str) -> tuple[str, str | None]:
    """Take a trailing `[INDEX]` off."""
    start = text.rfind("[")
    if start < 0 or not text.endswith("]"):
        return text, None
    return text[:start], text[start + 1 : -1]


def absolute(path: str) -> str:
    """`os.path.abspath` would drop a `..` together with a symlink before it, and so name another file."""
    return os.path.join(os.getcwd(), path) if ".." in path else os.path.abspath(path)


def split_address(text: str) -> Address:
    if not text:
        raise TensorError("an address is empty", "Check the variable that should give it.")
    if not os.path.lexists(text):
        # The quotes that an index needs also keep the shell from expanding a tilde.
        text = os.path.expanduser(text)
    path, index = split_index(text)
    if text == STDIO or is_file(text):
        return Address(text)
    if path == STDIO or is_file(path):
        return Address(path, None, index)
    splits = [Address(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == ":"]
    for split in reversed(splits):
        if is_file(split.file):
            return split
    for split in splits:
        if _KNOWN_SUFFIX.search(split.file) or (is_pattern(split.file) and matching_files(split.file)):
            return split
    return Address(path, None, index)


def format_address(file: str, name: str | None) -> str:
    """The address that reads back as this tensor."""
    text = file
    if name:
        text = f"{file}:{name}"
        may_mislead = ":" in name or "[" in name or os.path.lexists(text)
        if may_mislead and split_address(text) != Address(file, name):
            text = f"{file}:/{name}"
    return text


def normal_name(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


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


def natural_key(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts `layer2` before `layer10`."""
    parts = re.split(r"([0-9]+)", text.replace("/", "\0"))
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else part for at, part in enumerate(parts)
    ], text


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


def matching_files(pattern: str) -> list[str]:
    # Brackets are an index or a part of the name, never a character class.
    found = glob.glob(re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", pattern.replace("[", "[[]")), recursive=True)
    paths = sorted(filter(is_file, set(found)), key=natural_key)
    # Printed as it is, such a name would read back as stdin or an option.
    return [f"./{path}" if path.startswith("-") else path for path in paths]


@cache
def name_matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a name, or a group that holds it, matches. `*` and `?` stop at a slash and `**` does not."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", re.sub(r"\*{3,}", "**", normal_name(pattern)))
    body = "".join(wildcards.get(part) or re.escape(part) for part in parts)
    expression = re.compile(f"{body}(?:/.*)?", re.S)
    return lambda name: expression.fullmatch(name) is not None
