"""The styles of reports. They use the terminal's own palette, so they suit dark and light backgrounds."""

from rich.style import Style

STRONG = Style(bold=True)
FAINT = Style(dim=True)
ACCENT = Style(color="cyan")
GROUP = Style(color="bright_blue", bold=True)
GOOD = Style(color="green", bold=True)
WARN = Style(color="yellow")
BAD = Style(color="red", bold=True)
CURSOR = Style(reverse=True, dim=False)
# Of a pane that keys do not go to.
RESTING_CURSOR = Style(underline=True, bold=True)
