"""A tensor's values, in the form that was asked for. Only the renderer that is needed is imported."""

from collections.abc import Iterator

from tensorcli.core.dtypes import is_number
from tensorcli.ops.show.display import Display
from tensorcli.render.options import PrintOptions
from tensorcli.render.terminal import Terminal
from tensorcli.render.words import number_words, speller

# The width of a grid that goes to a file or a pipe.
GRID_WIDTH = 100


def _bare_word(display: Display, options: PrintOptions) -> str:
    value = display.windows([()])[0].reshape(1)
    if is_number(value.dtype) and options.precision is None and not options.hex:
        return number_words(value, None)[0]
    return speller(value.dtype, options.precision, bits=options.hex)(value)[0]


def show_tensor(terminal: Terminal, display: Display, options: PrintOptions, *, json: bool) -> None:
    if options.bare_scalar and not display.values.shape and not json:
        terminal.write(_bare_word(display, options).rstrip(" ") + "\n")
    elif json or (options.format != "pretty" and not options.heatmap):
        from tensorcli.render.bulk.values import complete_object, csv_chunks, json_members, plain_chunks

        chunks: Iterator[str | bytes]
        if json:
            folder = display.engine.resources.scratch.parent
            chunks = complete_object(terminal, json_members(display, options.hex), folder)
        else:
            chunks = (csv_chunks if options.format == "csv" else plain_chunks)(display, options)
        for chunk in chunks:
            terminal.write(chunk)
    elif options.plot:
        from tensorcli.render.reports.plot import Plot

        terminal.show(Plot(display), GRID_WIDTH)
    elif options.heatmap and display.values.size:
        from tensorcli.render.reports.heatmap import HeatMap

        terminal.show(HeatMap(display, options.heat, every_slice=options.all), GRID_WIDTH)
    else:
        from tensorcli.render.reports.pretty import TensorGrid

        terminal.show(TensorGrid(display, options), GRID_WIDTH)
