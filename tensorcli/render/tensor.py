"""`print`: picks the renderer, and imports only that one."""

from tensorcli.core.dtypes import is_number
from tensorcli.ops.show.display import Display
from tensorcli.render.options import PrintOptions
from tensorcli.render.reports.heading import DEFAULT_WIDTH, heading
from tensorcli.render.terminal import terminal_width, write_lines
from tensorcli.render.words import number_words, speller

__all__ = ["PrintOptions", "show_tensor"]


def _bare_word(display: Display, options: PrintOptions) -> str:
    value = display.windows([()])[0].reshape(1)
    if is_number(value.dtype) and options.precision is None and not options.hex:
        return number_words(value, None)[0]
    return speller(value.dtype, options.precision, bits=options.hex)(value)[0]


def show_tensor(display: Display, options: PrintOptions) -> None:
    if options.json:
        from tensorcli.render.bulk.values import write_values_json

        write_values_json(display, options)
    elif options.bare_scalar and not display.values.shape:
        write_lines([_bare_word(display, options)])
    elif not display.values.size and (options.heatmap or options.format == "pretty"):
        write_lines([*heading(display, terminal_width(DEFAULT_WIDTH)), "", "No values."])
    elif options.heatmap:
        from tensorcli.render.reports.heatmap import show_heatmap

        show_heatmap(display, options)
    elif options.format == "pretty":
        from tensorcli.render.reports.pretty import show_pretty

        show_pretty(display, options)
    else:
        from tensorcli.render.bulk.values import write_csv, write_plain

        (write_csv if options.format == "csv" else write_plain)(display, options)
