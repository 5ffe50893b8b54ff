"""Verilog's memory files, as `$readmemh` reads and `$writememh` writes them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import (
    FLOAT64,
    PACKED_TYPES,
    UINT64,
    DType,
    dtype_name,
    is_float,
    is_integer,
    native,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Storage
from tensorcli.core.regions import complete_shape
from tensorcli.core.sink import Slot, TensorSpec
from tensorcli.formats.base import OneTensorFile, PlainTensorNode, RawOptions, ReadContext
from tensorcli.formats.text.lines import PagedText, line_limit, quoted
from tensorcli.formats.text.store import ValueStore, scratch_for
from tensorcli.formats.text.writer import TextSink
from tensorcli.storage.source import ByteSource

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|(\Z))", re.DOTALL)
_STRAY = re.compile(r"[^0-9a-fxz_@\s]|(?<!\S)_|@(?![0-9a-f][0-9a-f_]*+(?!\S))|\S@", re.ASCII)
_AS_IN_C = re.compile(r"(?<!\S)0x[0-9a-f]{2}")
_ADDRESS = re.compile(r"@(\S+)")
_MOST_DIGITS = 16
# A gap takes room like any other value, and an address such as @80000000 makes a very long one.
_MOST_MISSING = 1 << 24
_BLOCK = 1 << 16


def _without_comments(text: PagedText) -> Iterator[tuple[int, str]]:
    """Each page with its first line's number, in lower case. The lines keep their places."""
    is_open = False
    for page in text.pages():
        letters = f"/*{page.text}" if is_open else page.text
        is_open = any(match[1] is not None for match in _COMMENT.finditer(letters))
        yield page.number, _COMMENT.sub(lambda match: " " + "\n" * match[0].count("\n"), letters).lower()
    if is_open:
        raise TensorError("a /* comment is never closed", "Copy or write it again.")


def _refuse_faults(number: int, text: str) -> None:
    match = _STRAY.search(text) or (_AS_IN_C.search(text) if "0x" in text else None)
    if match is None:
        return
    number += text.count("\n", 0, match.start())
    where = f"line {number}"
    word = re.split(r"\s", text[: match.start()][-40:])[-1] + text[match.start() :][:40].split()[0]
    if re.match(":[0-9a-f]{10}", word):
        raise TensorError(
            "it is Intel HEX, not a Verilog memory file", "Convert it with: objcopy -I ihex -O binary"
        )
    if match.re is _AS_IN_C:
        raise TensorError(
            f"{where}: to Verilog, the x of {quoted(word)} is an unknown digit",
            "If the words are written as in C, take each 0x away, or name the file .txt.",
        )
    raise TensorError(
        f"{where}: {quoted(word)} is no hexadecimal word or @address",
        "Put only blanks between the words, and // before a comment.",
    )


class _Run(NamedTuple):
    """Words at consecutive addresses."""

    address: int
    # Where they start among the words of the file.
    position: int
    length: int


class _Words:
    """A file's words in its own order, and the addresses that they go to."""

    def __init__(self, text: PagedText, scratch: Scratch | None) -> None:
        self._bits, self._unknown = ValueStore(UINT64, scratch), ValueStore(np.dtype(bool), scratch)
        self.runs: list[_Run] = []
        self.digits = self.greatest = self._address = 0
        self.has_unknown = False
        for number, letters in _without_comments(text):
            _refuse_faults(number, letters)
            self._take(letters.replace("_", ""))
        if not self.runs:
            raise TensorError("it holds no word", "Check the program that should write it.")

    def _take(self, letters: str) -> None:
        words: list[str] = []
        for at, part in enumerate(_ADDRESS.split(letters)):
            if at % 2:
                self._address = int(part, 16)
            elif found := part.split():
                self._extend(self._bits.count + len(words), len(found))
                words += found
        self.digits = max(self.digits, max(map(len, words), default=0))
        if self.digits > _MOST_DIGITS:
            raise TensorError(
                f"it has words of {self.digits} digits, and no type has more than {_MOST_DIGITS}",
                "Write one value in each word, in hexadecimal.",
            )
        unknown = np.zeros(len(words), bool)
        if "x" in letters or "z" in letters:
            unknown = np.array(["x" in word or "z" in word for word in words], bool)
            words = ["0" if is_unknown else word for word, is_unknown in zip(words, unknown, strict=True)]
            self.has_unknown = True
        bits = np.fromiter(map(int, words, repeat(16)), UINT64, len(words))
        self.greatest = max(self.greatest, int(bits.max(initial=0)))
        self._bits.append(bits)
        self._unknown.append(unknown)

    def _extend(self, position: int, length: int) -> None:
        if self.runs and (last := self.runs[-1]).address + last.length == self._address:
            self.runs[-1] = last._replace(length=last.length + length)
        else:
            self.runs.append(_Run(self._address, position, length))
        self._address += length

    def blocks(self, span: range) -> Iterator[tuple[HostArray, HostArray]]:
        """The words at these addresses, and which are missing. A later word replaces an earlier one."""
        all_bits, all_unknown = self._bits.source(), self._unknown.source()
        by_block: dict[int, list[_Run]] = {}
        for run in self.runs:
            first, last = max(run.address, span.start), min(run.address + run.length, span.stop) - 1
            for number in range((first - span.start) // _BLOCK, (last - span.start) // _BLOCK + 1):
                by_block.setdefault(number, []).append(run)
        for number, start in enumerate(span[::_BLOCK]):
            length = min(_BLOCK, span.stop - start)
            bits, missing = np.zeros(length, UINT64), np.ones(length, bool)
            for address, position, count in by_block.get(number, ()):
                low, high = max(address, start), min(address + count, start + length)
                if low < high:
                    region = (range(position + low - address, position + high - address),)
                    bits[low - start : high - start] = all_bits.load(region)
                    missing[low - start : high - start] = all_unknown.load(region)
            yield bits, missing


def _is_one_word(dtype: DType) -> bool:
    return dtype.itemsize <= 8 and (is_integer(dtype) or is_float(dtype) or dtype.kind in "bc")


def _word_type(words: _Words, asked: DType | None) -> DType:
    if asked is None:
        return np.dtype(f"u{next(size for size in (1, 2, 4, 8) if 2 * size >= words.digits)}")
    if not _is_one_word(asked) or asked.name in PACKED_TYPES:
        raise TensorError(f"a word cannot hold {dtype_name(asked)}", "Give a type of 8 to 64 bits.")
    if words.greatest >> (1 if asked.kind == "b" else 8 * asked.itemsize):
        raise TensorError(
            f"the word {words.greatest:x} is too wide for {dtype_name(asked)}", "Check --raw-dtype."
        )
    return native(asked)


def _addresses(words: _Words, options: RawOptions, itemsize: int) -> range:
    if options.offset % itemsize or (options.length or 0) % itemsize:
        raise TensorError(
            f"its words have {itemsize} bytes", "Give --raw-offset and --raw-length in whole words."
        )
    start, end = options.offset // itemsize, max(run.address + run.length for run in words.runs)
    stop = end if options.length is None else start + options.length // itemsize
    if max(start, stop) > end:
        raise TensorError(f"it ends at byte {end * itemsize}", "Check --raw-offset and --raw-length.")
    if stop - start - sum(run.length for run in words.runs) > _MOST_MISSING:
        later = next(run for run in sorted(words.runs) if run.address > start)
        part = f"--raw-offset {later.address * itemsize} --raw-length {later.length * itemsize}"
        raise TensorError(
            f"its addresses leave more than {_MOST_MISSING:,} words missing",
            f"Read a part, such as {part}.",
        )
    return range(start, stop)


def _with_gaps(values: HostArray, missing: HostArray, dtype: DType) -> HostArray:
    """As floats, of which the missing ones are the NaNs with no sign."""
    with np.errstate(invalid="ignore"):
        floats = values.astype(dtype)
        if is_integer(values.dtype) and (floats.astype(values.dtype) != values).any():
            raise TensorError(
                "missing words need floats, and it has integers beyond 2^53",
                "Read a part that has none missing, with --raw-offset and --raw-length.",
            )
        floats[np.isnan(floats)] = -np.nan
    floats[missing] = np.nan
    return floats


class _IntegersWithGaps(PlainTensorNode):
    """Integers with gaps. They read as floats, so that some can be missing, and are written as integers."""

    word_type: DType


def open_container(source: ByteSource, context: ReadContext) -> Container:
    options, scratch = context.raw, scratch_for(source.size, context.scratch)
    words = _Words(PagedText(source, line_limit(context.caches.memory), False), scratch)
    dtype = _word_type(words, options.dtype)
    span = _addresses(words, options, dtype.itemsize)
    if (shape := complete_shape(options.shape if options.shape is not None else (-1,), len(span))) is None:
        raise TensorError(
            f"it has {len(span):,} words, which do not fill {options.shape}", "Check --raw-shape."
        )
    has_missing = any(missing.any() for _, missing in words.blocks(span))
    keeps_type = not has_missing or dtype.kind == "c" or (is_float(dtype) and dtype.itemsize > 1)
    store = ValueStore(dtype if keeps_type else FLOAT64, scratch_for(8 * len(span), context.scratch))
    for bits, missing in words.blocks(span):
        values = bits.astype(f"u{dtype.itemsize}").view(dtype)
        store.append(_with_gaps(values, missing, store.dtype) if has_missing else values)
    array = store.source(shape)
    array.has_missing = has_missing and dtype.kind != "c"
    file = OneTensorFile(source.label, array, array.dtype, Storage("hex", stored_bytes=source.size))
    if not keeps_type:
        file.node = node = _IntegersWithGaps(file, file.node.name, array, array.dtype, file.node.storage())
        node.word_type = dtype
    file.node.has_guessed_type = options.dtype is None or not keeps_type
    file.needed_flags = options.flags
    return file


def _spell_words(dtype: DType, has_missing: bool, start: int, values: HostArray) -> str:
    with np.errstate(invalid="ignore"):
        words, size = values.astype(dtype, copy=False), dtype.itemsize
    if dtype != native(values.dtype) and ((words != values) & ~np.isnan(values)).any():
        raise TensorError(f"its values no longer fit words of {dtype_name(dtype)}", "Add --dtype float32.")
    text = words.view(f"u{size}").astype(f">u{size}").tobytes().hex("\n", size) + "\n"
    if not has_missing:
        return text
    lines = np.array(text.split("\n"), object)
    lines[np.flatnonzero(np.isnan(values) & ~np.signbit(values))] = "x" * 2 * size
    return "\n".join(lines)


class Writer(TextSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        if (refusal := super().refusal(spec)) is not None:
            return refusal
        assert spec.dtype is not None
        return (
            None
            if _is_one_word(spec.dtype)
            else f"a word of {dtype_name(spec.dtype)} would have over 64 bits"
        )

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        assert spec.shape is not None and spec.dtype is not None
        dtype = native(spec.dtype)
        if isinstance(spec.origin, _IntegersWithGaps) and dtype == FLOAT64 and not spec.is_dtype_asked:
            dtype = spec.origin.word_type
        self.append([f"// {dtype_name(dtype)}, shape {spec.shape}\n".encode()])
        yield self.slot(spec.shape, partial(_spell_words, dtype, spec.has_missing))
