"""Small tables, which Rich lays out."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensorcli.render.reports.lines import GAP, Line

_LEAST_WIDTH = 24


def as_text(*lines: Line) -> Text:
    return Text("\n").join(Text.assemble(*((text, style or "") for text, style, _ in line)) for line in lines)


def table_lines(console: Console, width: int, rows: Iterable[Sequence[Text]], sides: str) -> list[Line]:
    """`sides` has a "<" or ">" for each column. A cell that is too long folds, and is never cut short."""
    table = Table.grid(padding=(0, len(GAP), 0, 0))
    for side in sides:
        table.add_column(justify="right" if side == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return console.render_lines(table, console.options.update(width=max(_LEAST_WIDTH, width)), pad=False)
