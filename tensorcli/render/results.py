"""What a computation gave, for one tensor or for many, in the form that was asked for."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.errors import concerning
from tensorcli.core.regions import flat_boxes, split_range
from tensorcli.ops.show.display import Display, NamedDisplays
from tensorcli.render.options import PrintOptions
from tensorcli.render.tensor import show_tensor
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import escape, speller

# A result of up to so many values is a row of a table, and a larger one a grid of its own.
_MOST_COLUMNS = 8
# So many indexes are shown with their coordinates.
_MOST_PLACES = 24
# So many values of a list with coordinates are read at a time.
_ROWS_AT_A_TIME = 1 << 14


def _words(display: Display, values: HostArray, options: PrintOptions) -> list[str]:
    precision = "full" if options.format == "csv" and options.precision is None else options.precision
    return speller(display.values.dtype, precision, bits=options.hex)(values.reshape(-1))


def _as_csv_text(name: str) -> str:
    """Guard a name with an apostrophe if a spreadsheet would run it as a formula."""
    return ("'" if name.lstrip().startswith(("=", "+", "-", "@")) else "") + name


def _write_rows(terminal: Terminal, rows: Iterable[Sequence[str]], options: PrintOptions) -> None:
    if options.format == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        terminal.write(text.getvalue())
    else:
        terminal.write("".join(options.element_delim.join(row) + options.row_delim for row in rows))


def _show_with_places(terminal: Terminal, display: Display, places: Display, options: PrintOptions) -> None:
    count, rank = places.values.shape
    for span in split_range(count, _ROWS_AT_A_TIME):
        words = _words(display, display.windows([(span,)])[0], options)
        indexes = places.windows([(span, range(rank))])[0].tolist() if rank else [[]]
        if options.format == "pretty":
            from tensorcli.render.reports.results import PlacedValues

            found = display.coordinates_at(np.array(indexes))
            terminal.show(PlacedValues(None if span.start else display.title, words, indexes, found))
        else:
            _write_rows(
                terminal, ([word, *map(str, at)] for word, at in zip(words, indexes, strict=True)), options
            )


def _show_coordinates(terminal: Terminal, display: Display) -> None:
    """Show the coordinates of the first few indexes of a result."""
    from tensorcli.render.reports.results import IndexCoordinates

    *lead, rank = display.values.shape
    count = min(math.prod(lead), _MOST_PLACES)
    boxes = [(*box, range(rank)) for box in flat_boxes(tuple(lead), 0, count)] if count else []
    for block in display.windows(boxes) if boxes else ():
        indexes = block.reshape(-1, rank)
        terminal.show(IndexCoordinates(indexes.tolist(), display.coordinates_at(indexes)))
    if count < math.prod(lead):
        terminal.write(f"… --json has all {math.prod(lead):,}\n")


def _show_one(terminal: Terminal, display: Display, options: PrintOptions, *, json: bool) -> None:
    with concerning(display.origin):
        if display.places is None or json:
            show_tensor(terminal, display, options, json=json)
            if display.indexed and options.format == "pretty" and not json:
                _show_coordinates(terminal, display)
        else:
            _show_with_places(terminal, display, display.places, options)


def _json_texts(results: NamedDisplays, bits: bool) -> Iterator[str]:
    from tensorcli.render.bulk.values import json_members

    yield '"tensors": ['
    for at, (display, name) in enumerate(zip(results.displays(), results.names, strict=True)):
        yield ", {" if at else "{"
        yield from json_members(display, bits, name)
        yield "}"
    yield "]"


def _label(name: str, options: PrintOptions) -> str:
    return _as_csv_text(escape(name)) if options.format == "csv" else escape(name)


def _show_table(terminal: Terminal, results: NamedDisplays, options: PrintOptions) -> None:
    rows = []
    for display, label in zip(results.displays(), results.labels, strict=True):
        with concerning(display.origin):
            rows.append([_label(label, options), *_words(display, display.whole(), options)])
    if options.format == "pretty":
        from tensorcli.render.reports.results import ResultTable

        terminal.show(ResultTable(results.title, rows))
    else:
        _write_rows(terminal, rows, options)


def show_results(
    terminal: Terminal, results: Display | NamedDisplays, options: PrintOptions, *, json: bool
) -> None:
    if isinstance(results, Display):
        _show_one(terminal, results, options, json=json)
    elif json:
        from tensorcli.render.bulk.values import complete_object

        for chunk in complete_object(terminal, _json_texts(results, options.hex), results.scratch_folder):
            terminal.write(chunk)
    elif (
        results.longest_row is not None
        and results.longest_row <= _MOST_COLUMNS
        and not (options.heatmap or options.plot)
    ):
        _show_table(terminal, results, options)
    else:
        for at, (display, label) in enumerate(zip(results.displays(), results.labels, strict=True)):
            terminal.write("\n" if at else "")
            if options.format == "pretty":
                display.title = (
                    display.title if display.origin in display.title else f"{display.title} of {label}"
                )
            else:
                _write_rows(terminal, [[f"# {escape(label)}"]], options)
            _show_one(terminal, display, options._replace(bare_scalar=False), json=False)
