"""Parsing option values as people type them. Each parser raises a TensorError that says what it accepts."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tensorcli.core.axes import Axis, Cut
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.geometry import TO_THE_END, Padding
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.renaming import RenameRule, parse_rule
from tensorcli.core.sink import Compression

Value = TypeVar("Value")
_LEVELS = {"none": None, "gzip": range(10), "lzf": None, "zstd": range(1, 23), "lz4": None}
CODECS = tuple(_LEVELS)


def _not(text: str, wanted: str) -> TensorError:
    return TensorError(f"'{text}' is not {wanted}")


def number(text: str) -> int | float | complex:
    plain = text.strip().replace("−", "-")
    readers: list[Callable[[str], int | float | complex]] = [int, lambda word: int(word, 0), float, complex]
    for read in readers:
        try:
            value = read(plain)
        except ValueError:
            continue
        if not isinstance(value, int) or value.bit_length() < 1000:
            return value
    raise _not(text, "a number, such as 3, -0.5 or 1e-6")


def real(text: str) -> int | float:
    value = number(text)
    if isinstance(value, complex) or value != value:
        raise _not(text, "a real number")
    return value


def integer(text: str) -> int:
    value = number(text)
    if isinstance(value, complex) or not (
        isinstance(value, int) or (value.is_integer() and abs(value) < 1e16)
    ):
        raise _not(text, "a whole number")
    return int(value)


def at_least(least: int, read: Callable[[str], Value]) -> Callable[[str], Value]:
    def bounded(text: str) -> Value:
        value = read(text)
        if not least <= real(text) < math.inf:
            raise _not(text, f"a finite number from {least} up")
        return value

    return bounded


count = at_least(0, integer)
positive = at_least(1, integer)
amount = at_least(0, lambda text: float(real(text)))


def scale(text: str) -> float:
    """A number, or a fraction such as 1/255."""
    top, slash, bottom = text.partition("/")
    if slash and not real(bottom):
        raise _not(text, "a number")
    return real(top) / real(bottom) if slash else float(real(text))


def number_or_address(read: Callable[[str], Value]) -> Callable[[str], Value | str]:
    def either(text: str) -> Value | str:
        try:
            return read(text)
        except TensorError:
            # An address has a suffix, a name or a template. Anything else is a mistyped number.
            if text == "-" or re.search(r"\.[A-Za-z]|:|\{name\}", text) or os.path.exists(text):
                return text
            raise

    return either


def rename_rules(text: str) -> list[RenameRule]:
    """One rule, or those of `@FILE`: a rule a line, apart from blank lines and those that start with #."""
    if not text.startswith("@"):
        return [parse_rule(text)]
    try:
        with open(os.path.expanduser(text[1:]), encoding="utf-8-sig") as file:
            lines = [line.strip() for line in file]
    except OSError as error:
        raise TensorError(f"cannot read {text[1:]}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TensorError(f"{text[1:]} is not UTF-8 text", "Save it as UTF-8.") from error
    rules = []
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            with concerning(f"{text[1:]}, line {number}"):
                rules.append(parse_rule(line))
    return rules


def size(text: str) -> int:
    word = text.strip().lower()
    if match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+) *([kmgtp])i?b?", word):
        return int(float(match[1]) * 1024 ** " kmgtp".index(match[2]))
    try:
        return count(word if word.startswith("0x") else word.removesuffix("b"))
    except TensorError as error:
        raise _not(text, "a size, such as 512M, 512MiB or 1.5G") from error


def budget(text: str) -> int:
    if (memory := size(text)) < 1024:
        raise TensorError(f"{memory} is read as bytes, which is too small", "Give a unit, as in 512M.")
    return memory


def folder(text: str) -> str:
    if not os.path.isdir(path := os.path.expanduser(text)):
        raise TensorError(f"'{text}' is not a folder", "Create it first.")
    return path


def _items(text: str) -> list[str]:
    if not (inner := text.strip()):
        raise TensorError("it is empty", "A list of no numbers is written ().")
    if re.search(r"[0-9],0[0-9]{2}(?![0-9])", inner):
        raise TensorError(f"the commas in '{text}' separate numbers", "Leave thousands separators out.")
    if inner[:1] + inner[-1:] in ("()", "[]"):
        inner = inner[1:-1].strip()
    return re.split(r"\s*[,xX×]\s*|\s+", inner.removesuffix(",").strip()) if inner else []


def integers(text: str) -> tuple[int, ...]:
    items = _items(text)
    try:
        return tuple(map(integer, items))
    except TensorError as error:
        raise _not(text, "a list of whole numbers, such as 2,3") from error


def axis(text: str) -> Axis:
    """A number, or else a name."""
    try:
        return integer(text)
    except TensorError:
        if not re.match(r"\s*[^\W\d]", text):
            raise _not(text, "an axis: a whole number or a name") from None
        return text.strip()


def axes(text: str) -> tuple[Axis, ...]:
    try:
        return integers(text)
    except TensorError:
        if not re.search(r"(^|[,(\[])\s*[^\W\d]", text):
            raise
        return tuple(map(axis, text.strip(" ()[]").removesuffix(",").split(",")))


def cut(text: str, *, is_by_coordinate: bool) -> Cut:
    name, _, wanted = (part.strip() for part in text.partition("="))
    if not (name and wanted):
        example = "lat=-30..30 or time=2020-03" if is_by_coordinate else "time=0 or lat=10:20"
        raise _not(text, f"an axis with what to select, such as {example}")
    return Cut(name, wanted, is_by_coordinate)


def fractions(text: str) -> tuple[float, ...]:
    items = re.split(r"\s*,\s*|\s+", text.strip(" []()").removesuffix(","))
    try:
        return tuple(map(scale, items))
    except TensorError as error:
        raise _not(text, "a list of fractions, such as 0.5,0.999") from error


def shape(text: str) -> Shape:
    lengths = integers(text)
    if any(not 0 <= length < 1 << 63 for length in lengths):
        raise _not(text, "a shape, such as 2,3 or 2x3")
    check_rank(len(lengths))
    return lengths


def open_shape(text: str) -> Shape:
    """A shape in which one length may be -1."""
    lengths = integers(text)
    if lengths.count(-1) > 1 or any(not -1 <= length < 1 << 63 for length in lengths):
        raise _not(text, "a shape with at most one -1")
    check_rank(len(lengths))
    return lengths


def shape_pattern(text: str) -> tuple[int | None, ...]:
    return tuple(None if item in ("*", "-1", "None") else count(item) for item in _items(text))


def chunks(text: str) -> Shape:
    lengths = integers(text)
    if not lengths or any(length < 1 and length != -1 for length in lengths):
        raise _not(text, "a chunk shape: lengths from 1 up, or -1 for a whole axis")
    return lengths


def padding(text: str) -> Padding:
    sides = integers(text)
    if len(sides) not in (1, 2, 4) or min(sides) < 0:
        raise _not(text, "a padding: N, or V,H, or T,R,B,L, none of them negative")
    top, right, bottom, left = sides * (4 // len(sides))
    return top, right, bottom, left


def ranges(text: str) -> tuple[tuple[int, int], ...]:
    found = [
        re.fullmatch(r"\s*([0-9]{0,20})\s*:\s*([0-9]{0,20})\s*", part)
        for part in text.strip(" []()").split(",")
    ]
    if not all(found):
        raise _not(text, "a list of ranges, such as 1:3,0:4")
    return tuple((int(match[1] or 0), int(match[2] or TO_THE_END)) for match in found if match)


def compression(text: str) -> Compression:
    codec, colon, level = text.strip().lower().partition(":")
    codec = {"deflate": "gzip", "zlib": "gzip", "zstandard": "zstd"}.get(codec, codec)
    if codec not in _LEVELS or (colon and level not in map(str, _LEVELS[codec] or ())):
        raise _not(text, "one of none, gzip[:0-9], lzf, zstd[:1-22] and lz4")
    return Compression(codec, int(level) if colon else None)


def precision(text: str) -> int | str:
    if (name := text.strip().lower()) in ("full", "shortest"):
        return name
    if not 0 <= (digits := integer(text)) <= 1000:
        raise _not(text, "a number of digits up to 1000, full or shortest")
    return digits


def delimiter(text: str) -> str:
    return re.sub(r"\\([tnr\\])", lambda match: {"t": "\t", "n": "\n", "r": "\r", "\\": "\\"}[match[1]], text)


def choice(choices: Sequence[str], aliases: Mapping[str, str] | None = None) -> Callable[[str], str]:
    def read(text: str) -> str:
        word = text.strip().lower().replace("_", "-")
        word = (aliases or {}).get(word, word)
        if word not in choices:
            raise _not(text, f"one of {', '.join(choices)}")
        return word

    return read


def patterned(read: Callable[[str], Value]) -> Callable[[str], tuple[str, Value]]:
    """Reads `VALUE` or `PATTERN=VALUE`. The pattern of the first is empty."""

    def with_pattern(text: str) -> tuple[str, Value]:
        pattern, _, value = text.rpartition("=")
        return pattern, read(value)

    return with_pattern


def numbered(read: Callable[[str], Value]) -> Callable[[str], tuple[int | None, Value]]:
    """Reads `VALUE` or `N=VALUE`, giving the address's number from 0."""

    def with_number(text: str) -> tuple[int | None, Value]:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*=(.*)", text, re.S)
        return (None, read(text)) if match is None else (positive(match[1]) - 1, read(match[2]))

    return with_number
