"""Each result in the form that was asked for. Only the renderer that is needed is imported."""

from collections.abc import Sequence

from tensorcli.core.dtypes import is_number
from tensorcli.engines.registry import EngineStatus
from tensorcli.ops.reports import CheckReport, DiffReport, Inspection, SelfTest, TensorInfo
from tensorcli.ops.show.display import Display
from tensorcli.render.bulk import json_reports
from tensorcli.render.bulk.json_output import write_json
from tensorcli.render.options import PrintOptions
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import number_words, speller

# The width of a grid that goes to a file or a pipe.
_GRID_WIDTH = 100


def _bare_word(display: Display, options: PrintOptions) -> str:
    value = display.windows([()])[0].reshape(1)
    if is_number(value.dtype) and options.precision is None and not options.hex:
        return number_words(value, None)[0]
    return speller(value.dtype, options.precision, bits=options.hex)(value)[0]


def show_tensor(terminal: Terminal, display: Display, options: PrintOptions, *, json: bool) -> None:
    if options.bare_scalar and not display.values.shape and not json:
        terminal.write(_bare_word(display, options).rstrip(" ") + "\n")
    elif json or (options.format != "pretty" and not options.heatmap):
        from tensorcli.render.bulk.values import csv_chunks, json_chunks, plain_chunks

        chunks = json_chunks if json else csv_chunks if options.format == "csv" else plain_chunks
        for chunk in chunks(display, options):
            terminal.write(chunk)
    elif options.heatmap and display.values.size:
        from tensorcli.render.reports.heatmap import HeatMap

        terminal.show(HeatMap(display, options), _GRID_WIDTH)
    else:
        from tensorcli.render.reports.pretty import TensorGrid

        terminal.show(TensorGrid(display, options), _GRID_WIDTH)


def show_inspection(
    terminal: Terminal, inspection: Inspection, *, json: bool, attrs: bool, stats: bool
) -> None:
    entries = inspection.entries
    if json:
        write_json(terminal, json_reports.inspection_object(inspection, stats=stats))
    elif len(entries) == 1 and isinstance(entries[0], TensorInfo):
        from tensorcli.render.reports.card import Card

        terminal.show(Card(entries[0], attrs=attrs))
    elif inspection.files:
        from tensorcli.render.reports.listing import Listing

        terminal.show(Listing(inspection, attrs=attrs))


def show_verdict(
    terminal: Terminal, report: DiffReport | CheckReport, *, json: bool, error: str | None
) -> None:
    if json:
        write_json(terminal, json_reports.verdict_object(report, error))
    elif not (error and report.ok):
        from tensorcli.render.reports.verdicts import CheckVerdict, DiffVerdict

        terminal.show(DiffVerdict(report) if isinstance(report, DiffReport) else CheckVerdict(report))


def show_engines(terminal: Terminal, statuses: Sequence[EngineStatus], *, json: bool) -> None:
    if json:
        write_json(terminal, json_reports.engines_object(statuses))
    else:
        from tensorcli.render.reports.engines import EngineList

        terminal.show(EngineList(statuses))


def show_self_test(terminal: Terminal, result: SelfTest, *, json: bool) -> None:
    if json:
        write_json(terminal, json_reports.self_test_object(result))
    else:
        from tensorcli.render.reports.engines import SelfTestGrid

        terminal.show(SelfTestGrid(result), 80)
