"""The colours of heat maps, worked out in Oklab, Björn Ottosson's space in which equal steps look equal.

Lightness alone carries the size of a value, and the two signs differ as blue does from yellow. Both survive
the common kinds of colour blindness.
"""

from functools import cache

import numpy as np

from tensorcli.core.backend import HostArray

# Odd, so that zero has a colour of its own in the middle.
LEVELS = 241
# The palette entries after the ramp, for what is not a finite value.
NAN, POSINF, NEGINF, BOTH_INFINITIES, INVALID, PADDING, BLANK = range(LEVELS, LEVELS + 7)
_OTHERS = (
    (255, 0, 255),
    (255, 0, 0),
    (0, 0, 255),
    (175, 0, 95),
    (148, 148, 148),
    (88, 88, 88),
    (0, 0, 0),
)
# The two matrices that define Oklab: from linear sRGB to cone responses, and from their cube roots onwards.
_TO_CONES = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_TO_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)
# Among a terminal's 256 colours, the nearest one to each level would jump from hue to hue. These walks
# through them keep close to the ramps, and never turn back in lightness.
_RISING = (17, 18, 24, 25, 30, 31, 36, 72, 78, 114, 150, 186, 227)
_NEGATIVE = (255, 153, 117, 75, 74, 32, 25, 24)
_POSITIVE = (255, 223, 216, 209, 173, 166, 130, 88)


def _to_oklab(colors: HostArray) -> HostArray:
    shares = colors / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    return np.asarray(np.cbrt(linear @ _TO_CONES.T) @ _TO_OKLAB.T)


def _to_srgb(lightness: HostArray, chroma: HostArray, degrees: HostArray) -> HostArray:
    hue = np.radians(degrees)
    points = np.stack([lightness, chroma * np.cos(hue), chroma * np.sin(hue)], -1)
    linear = np.clip((points @ np.linalg.inv(_TO_OKLAB).T) ** 3 @ np.linalg.inv(_TO_CONES).T, 0, 1)
    shares = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(255 * shares), np.uint8)


def _ramp(diverges: bool) -> HostArray:
    if diverges:
        # From near white at zero, down to blue on one side and to rust on the other.
        along = np.linspace(-1, 1, LEVELS)
        size = np.abs(along)
        hue = np.where(along < 0, 220 + 28 * size, 75 - 35 * size)
        return _to_srgb(0.96 - 0.54 * size, np.where(along < 0, 0.115, 0.14) * np.sin(2.1 * size), hue)
    # From indigo through teal and green, up to yellow.
    along = np.linspace(0, 1, LEVELS)
    return _to_srgb(0.29 + 0.65 * along, 0.10 - 0.07 * along + 0.13 * along**2, 282 - 180 * along)


@cache
def palette(diverges: bool) -> HostArray:
    """Red, green and blue for each level, and then for `NAN` and the rest."""
    return np.concatenate([_ramp(diverges), np.array(_OTHERS, np.uint8)])


def _terminal_colors() -> dict[int, HostArray]:
    """In Oklab, by number. The first 16 are the user's own, and so unknown."""
    steps = (0, 95, 135, 175, 215, 255)
    cube = [(red, green, blue) for red in steps for green in steps for blue in steps]
    return dict(enumerate(_to_oklab(np.array(cube + [(grey,) * 3 for grey in range(8, 248, 10)])), 16))


@cache
def terminal_palette(diverges: bool) -> list[int]:
    """For each entry of the palette, the number of one of a terminal's 256 colours."""
    offered, wanted, numbers = _terminal_colors(), _to_oklab(palette(diverges)), []
    for level, lightness in enumerate(wanted[:LEVELS, 0].tolist()):
        walk = _RISING if not diverges else _NEGATIVE if level < LEVELS // 2 else _POSITIVE
        numbers.append(min((abs(offered[number][0] - lightness), number) for number in walk)[1])
    distances = ((wanted[LEVELS:, None] - np.array(list(offered.values()))) ** 2).sum(-1)
    return numbers + [list(offered)[at] for at in distances.argmin(1).tolist()]
