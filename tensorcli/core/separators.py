"""The separators between the values of a tensor that is written as text."""

from collections.abc import Sequence
from typing import NamedTuple


class Separator(NamedTuple):
    """Text that follows every `period`-th value. In a list, a later one replaces the earlier."""

    period: int
    text: str

    def places(self, start: int) -> slice:
        """Which values it follows, in a run of values that begins at position `start`."""
        return slice((-start - 1) % self.period, None, self.period)


def join_words(words: list[str], start: int, separators: Sequence[Separator]) -> str:
    after = [""] * len(words)
    for separator in separators:
        places = separator.places(start)
        after[places] = [separator.text] * len(after[places])
    parts = words + after
    parts[::2], parts[1::2] = words, after
    return "".join(parts)
