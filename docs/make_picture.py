"""The README's picture: real output, in colour, as an SVG that needs no particular font."""

import re
from html import escape

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from docs.transcripts import COLUMNS, beside_samples, run

_COMMANDS = (
    "tensorcli inspect 'samples/activations.h5:layers/*/out' --stats",
    "tensorcli print samples/kernel.h5:blurred --mode full",
    "tensorcli diff samples/output.npy samples/golden.npy --rtol 1e-5",
)
_CELL_WIDTH, _LINE_HEIGHT, _MARGIN = 8.4, 17, 20


def _screen():
    with beside_samples():
        shown = [
            f"\x1b[32m$\x1b[0m \x1b[1m{line}\x1b[0m\n{run(f'{line} --color always')[1]}" for line in _COMMANDS
        ]
    return Text.from_ansi("\n".join(shown).rstrip()).split()


def _attributes(style):
    color = f' fill="{style.color.get_truecolor(MONOKAI).hex}"' if style.color else ""
    return color + ' font-weight="bold"' * bool(style.bold) + ' opacity="0.6"' * bool(style.dim)


def _words(row, line):
    """Each word is placed on its own, so columns line up whatever the font's widths are."""
    column, y = 0, _MARGIN + _LINE_HEIGHT * row + 12
    for text, style, _ in line.render(Console()):
        for word in re.finditer(r"\S+", text):
            x = _MARGIN + _CELL_WIDTH * (column + word.start())
            place = f'x="{x:.1f}" y="{y}" textLength="{_CELL_WIDTH * len(word[0]):.1f}"'
            yield f"<text {place}{_attributes(style) if style else ''}>{escape(word[0])}</text>"
        column += len(text)


def picture():
    lines = _screen()
    width, height = 2 * _MARGIN + _CELL_WIDTH * COLUMNS, 2 * _MARGIN + _LINE_HEIGHT * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-size="14" fill="#e6e6e6" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        '<rect width="100%" height="100%" rx="8" fill="#16181d"/>',
        *("".join(_words(row, line)) for row, line in enumerate(lines)),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
