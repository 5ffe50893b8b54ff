"""The manual's pictures: real output, in colour, as SVGs that need no particular font."""

import asyncio
import os
import re
from html import escape
from unittest import mock

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tools.doc_examples import COLUMNS, beside_samples, run
from tools.headless_viewer import viewing

_CELL_WIDTH, _LINE_HEIGHT, _MARGIN = 8.4, 17, 20
_INK, _PAPER = "#e6e6e6", "#16181d"
# Fonts leave gaps round these, so they are drawn as boxes. Their tops and bottoms are in eighths of a line.
_BLOCKS = {"▀": (0, 4), **{block: (7 - at, 8) for at, block in enumerate("▁▂▃▄▅▆▇█")}}
_PIECE = re.compile(rf"([{''.join(_BLOCKS)}])\1*|[^\s{''.join(_BLOCKS)}]+")


def _colors(style):
    ink, paper = (
        default if color is None or color.is_default else color.get_truecolor(MONOKAI).hex
        for color, default in ((style.color, _INK), (style.bgcolor, _PAPER))
    )
    return (paper, ink) if style.reverse else (ink, paper)


def _box(row, column, length, eighths, color):
    top, bottom = (_MARGIN + _LINE_HEIGHT * (row + eighth / 8) for eighth in eighths)
    x, width = _MARGIN + _CELL_WIDTH * column, _CELL_WIDTH * length
    return f'<rect x="{x:.1f}" y="{top:.1f}" width="{width:.1f}" height="{bottom - top:.1f}" fill="{color}"/>'


def _shapes(row, segments):
    """Each word is placed on its own, so columns line up whatever the font's widths are."""
    column, y = 0, _MARGIN + _LINE_HEIGHT * row + 13
    for text, style, _ in segments:
        style = style or Style()
        ink, paper = _colors(style)
        if text and paper != _PAPER:
            yield _box(row, column, len(text), (0, 8), paper)
        if style.underline and text:
            yield _box(row, column, len(text), (7.5, 8), ink)
        looks = (f' fill="{ink}"' if ink != _INK else "") + (' font-weight="bold"' if style.bold else "")
        if style.dim:
            looks += ' opacity="0.6"'
        for piece in _PIECE.finditer(text):
            start, length = column + piece.start(), len(piece[0])
            if piece[1]:
                yield _box(row, start, length, _BLOCKS[piece[1]], ink)
            else:
                place = (
                    f'x="{_MARGIN + _CELL_WIDTH * start:.1f}" y="{y}" textLength="{_CELL_WIDTH * length:.1f}"'
                )
                yield f"<text {place}{looks}>{escape(piece[0])}</text>"
        column += len(text)


def _svg(lines):
    width, height = 2 * _MARGIN + _CELL_WIDTH * COLUMNS, 2 * _MARGIN + _LINE_HEIGHT * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-size="14" fill="{_INK}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f'<rect width="100%" height="100%" rx="8" fill="{_PAPER}"/>',
        '<g shape-rendering="crispEdges">',
        *("".join(_shapes(row, line)) for row, line in enumerate(lines)),
        "</g></svg>",
    ]
    return "\n".join(parts) + "\n"


def command_picture(*commands):
    """Of the last command. The others make its inputs."""
    with beside_samples(), mock.patch.dict(os.environ, COLORTERM="truecolor"):
        *_, (_, output) = (run(f"{line} --color always") for line in commands)
    screen = Text.from_ansi(f"\x1b[32m$\x1b[0m \x1b[1m{commands[-1]}\x1b[0m\n{output.rstrip()}")
    return _svg([line.render(Console()) for line in screen.split()])


def viewer_picture(arguments, keys, lines):
    async def screen():
        async with viewing(*arguments.split(), size=(COLUMNS, lines)) as viewer:
            await viewer.press(*keys)
            return viewer.lines()

    with beside_samples():
        os.environ.pop("NO_COLOR", None)
        return _svg(asyncio.run(screen()))


# The name of each picture in docs/, and what makes it.
PICTURES = {
    "viewer.svg": lambda: viewer_picture("samples/activations.h5", "n", 20),
    "viewer-map.svg": lambda: viewer_picture("samples/kernel.h5", "jjpm", 22),
    "diff.svg": lambda: command_picture(
        "tensorcli create golden.npy --shape 8x64 --fill gaussian --seed 1",
        "tensorcli copy golden.npy kernel.npy",
        "tensorcli copy 'golden.npy[:, 6::8]' 'kernel.npy[:, 7::8]'",
        "tensorcli diff kernel.npy golden.npy --rtol 1e-5 --heatmap",
    ),
}
