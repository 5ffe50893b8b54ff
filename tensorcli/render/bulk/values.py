"""Every value of a tensor, in bounded memory: the plain format, CSV and JSON."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import dtype_name, is_complex, is_float, is_number
from tensorcli.core.errors import concerning
from tensorcli.core.regions import split_range
from tensorcli.core.separators import Separator, join_words
from tensorcli.ops.show.display import Display
from tensorcli.render.bulk.digits import FILLER, BlockFormat
from tensorcli.render.bulk.json_output import to_json
from tensorcli.render.options import PrintOptions
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import Speller, hex_words, number_words, significant_digits, speller

# This many values are formatted at a time, so that their text stays in the processor's cache.
_RUN = 1 << 14
# For fewer values, `BlockFormat` takes longer to set up than it saves.
_FEW_VALUES = 1 << 10
_JSON_IN_MEMORY = 8 << 20


def _runs(display: Display, unit: int = 1) -> Iterator[tuple[int, HostArray]]:
    """The values as flat runs of whole units, each with its position."""
    length = _RUN // unit * unit
    start, held = 0, np.empty(0, display.values.dtype)
    for _, block in display.blocks():
        flat = np.concatenate([held, block.reshape(-1)]) if held.size else block.reshape(-1)
        end = flat.size // unit * unit
        for piece in split_range(end, length):
            yield start + piece.start, flat[piece.start : piece.stop]
        start, held = start + end, flat[end:]


def _join_cells(cells: HostArray, widths: HostArray, start: int, separators: Sequence[Separator]) -> bytes:
    """The last `widths` bytes of each cell, and the separators."""
    widest, filler = int(widths.max()), bytes([FILLER])
    tail = max(len(separator.text) for separator in separators)
    rows = np.empty((len(cells), widest + tail), np.uint8)
    rows[:, :widest] = cells[:, -widest:]
    if widths.min() < widest:
        masks = np.tri(widest + 1, widest + tail, -1, np.uint8) * FILLER
        rows |= masks.take(widest - widths, axis=0)
    for separator in separators:
        text = separator.text.encode().ljust(tail, filler)
        rows[separator.places(start), widest:] = np.frombuffer(text, np.uint8)
    return rows.tobytes().translate(None, filler)


class _ValueText:
    """Values and their separators, each value right-aligned to the widest of its `unit`."""

    def __init__(self, display: Display, options: PrintOptions, separators: Sequence[Separator]) -> None:
        self.display, self.separators = display, separators
        dtype = display.values.dtype
        self.spell = speller(dtype, options.precision, bits=options.hex)
        if options.format == "csv" and not is_number(dtype):
            self.spell = partial(_csv_fields, self.spell)
        simple = all(text.isascii() and len(text) < 64 for _, text in separators)
        self.block_format = None
        has_fixed_digits = options.precision != "shortest" or not is_float(dtype)
        if simple and has_fixed_digits and not options.hex and display.values.size >= _FEW_VALUES:
            self.block_format = BlockFormat.for_type(dtype, significant_digits(options.precision, dtype))

    def _measure(self, unit: int) -> Iterator[int]:
        """The width of each unit that is longer than a run, by a pass of its own."""
        widest = 0
        for start, values in _runs(self.display):
            lengths = self.block_format.lengths(values) if self.block_format else _lengths(self.spell(values))
            rest = unit - start % unit
            widest = max(widest, lengths[:rest].max())
            if rest <= values.size:
                yield widest
                widest = lengths[rest:].max(initial=0)

    def chunks(self, unit: int) -> Iterator[str | bytes]:
        # Measuring stays just one unit ahead, so that `| head` need not wait for the whole tensor.
        ahead = self._measure(unit)
        measured: list[int] = []

        def widths(start: int, lengths: HostArray) -> HostArray:
            if unit <= _RUN:
                return np.repeat(lengths.reshape(-1, unit).max(axis=1), unit)
            units = np.arange(start, start + lengths.size) // unit
            if units[-1] == len(measured):
                measured.append(next(ahead))
            return np.asarray(np.take(measured[units[0] :], units - units[0]))

        for start, values in _runs(self.display, unit if unit <= _RUN else 1):
            if self.block_format:
                cells, lengths = self.block_format.cells(values)
                yield _join_cells(cells, widths(start, lengths), start, self.separators)
            else:
                words = self.spell(values)
                if unit > 1:
                    words = list(map(str.rjust, words, widths(start, _lengths(words)).tolist()))
                yield join_words(words, start, self.separators)


def _lengths(words: list[str]) -> HostArray:
    return np.fromiter(map(len, words), np.int64, len(words))


def _csv_fields(spell: Speller, values: HostArray) -> list[str]:
    return [
        '"{}"'.format(text.replace('"', '""')) if not text or "," in text or '"' in text else text
        for text in spell(values)
    ]


def plain_chunks(display: Display, options: PrintOptions) -> Iterator[str | bytes]:
    slices, rows, columns, channels = display.axes.lengths
    row, after_value, after_row = columns * channels, options.element_delim, options.row_delim
    if not display.values.size:
        for piece in split_range(slices * (rows + 1), _RUN):
            yield after_row * len(piece)
        return
    separators = [
        Separator(1, after_value),
        Separator(row, after_value + after_row),
        Separator(rows * row, after_value + 2 * after_row),
    ]
    display.make_streamable()
    yield from _ValueText(display, options, separators).chunks(rows * row if options.align else 1)


def csv_chunks(display: Display, options: PrintOptions) -> Iterator[str | bytes]:
    if display.values.size:
        if options.precision is None:
            options = options._replace(precision="full")
        separators = [
            Separator(1, ","),
            Separator(display.axes.lengths.columns * display.axes.lengths.channels, "\n"),
        ]
        display.make_streamable()
        yield from _ValueText(display, options, separators).chunks(1)


def _json_words(values: HostArray) -> list[str]:
    if is_complex(values.dtype):
        return list(map("[{}, {}]".format, _json_words(values.real), _json_words(values.imag)))
    if is_float(values.dtype):
        quoted = {text: f'"{text}"' for text in ("nan", "inf", "-inf")}
        words = number_words(values, None)
        return list(map(quoted.get, words, words))
    if values.dtype.kind == "b":
        return ["true" if value else "false" for value in values.tolist()]
    return number_words(values, None) if is_number(values.dtype) else list(map(to_json, values))


def _json_values(display: Display, bits: bool) -> Iterator[str]:
    """The values alone, as nested lists."""
    shape = display.values.shape
    if 0 in shape:
        shape = shape[: shape.index(0)]
        runs = ((piece.start, ["[]"] * len(piece)) for piece in split_range(math.prod(shape), _RUN))
    else:
        display.make_streamable()
        runs = (
            (start, list(map(to_json, hex_words(values))) if bits else _json_words(values))
            for start, values in _runs(display)
        )
    separators = [
        Separator(math.prod(shape[len(shape) - depth :]), f"{']' * depth}, {'[' * depth}")
        for depth in range(len(shape))
    ]
    separators.append(Separator(math.prod(shape), "]" * len(shape)))
    yield "[" * len(shape)
    for start, words in runs:
        yield join_words(words, start, separators)


def json_members(display: Display, bits: bool, name: str | None = None) -> Iterator[str]:
    dtype = display.values.dtype
    head: dict[str, Any] = {} if name is None else {"name": name, "address": display.origin}
    head |= {
        "shape": display.values.shape,
        "dtype": dtype_name(dtype) if is_number(dtype) else display.type_name,
    }
    yield f'{to_json(head)[1:-1]}, "values": '
    with concerning(display.origin):
        yield from _json_values(display, bits)
        if display.places is not None:
            yield ', "coordinates": '
            yield from _json_values(display.places, False)
        if display.indexed:
            yield ', "coordinate_values": ['
            for number, (_, block) in enumerate((display.places or display).blocks()):
                found = display.coordinates_at(block.reshape(-1, block.shape[-1]))
                yield (", " if number else "") + to_json(found)[1:-1]
            yield "]"


def complete_object(terminal: Terminal, members: Iterable[str], folder: str | None) -> Iterator[bytes]:
    """Write one JSON object, but only once all is read.

    A failure can then still be reported as valid JSON.
    """
    import tempfile

    with tempfile.SpooledTemporaryFile(_JSON_IN_MEMORY, dir=folder) as spool:
        spool.write(b"{")
        for text in members:
            spool.write(text.encode())
        spool.write(f', "notes": {to_json(list(terminal.notes))}}}\n'.encode())
        spool.seek(0)
        while data := spool.read(1 << 20):
            yield data
