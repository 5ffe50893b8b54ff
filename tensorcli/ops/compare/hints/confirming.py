"""The command line that confirms a hint: the same comparison, with what the hint found put right."""

from collections.abc import Mapping, Sequence

from tensorcli.core.address import STDIO
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.pairs import Pair
from tensorcli.ops.show.suggestions import (
    address_of_part,
    as_argument,
    can_be_named,
    describing_flags,
    number_list,
    own_options,
    shared_flags,
    shell_words,
)
from tensorcli.ops.variables.rearranging import Rearranging


def _tolerance_flags(tolerance: Tolerance) -> list[str]:
    is_needed = tolerance.judges_values and tolerance.judges_whole
    given = {
        "--rtol": tolerance.rtol or None,
        "--atol": tolerance.atol or (0 if is_needed else None),
        "--ulp": tolerance.ulp,
        "--max-rel-l2": tolerance.max_rel_l2,
        "--min-cosine": tolerance.min_cosine,
    }
    words = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
    words += ["--per-row"] if tolerance.per_row and tolerance.judges_whole else []
    words += [] if tolerance.equal_nan else ["--no-equal-nan"]
    return words


def _describing(actual: Mapping[str, str], expected: Mapping[str, str]) -> list[str]:
    words = []
    for flag in {**actual, **expected}:
        texts = actual.get(flag), expected.get(flag)
        if texts[0] == texts[1]:
            words += [flag, actual[flag]]
        else:
            words += [word for at, text in enumerate(texts, 1) if text for word in (flag, f"{at}={text}")]
    return words


def diff_command(
    pair: Pair,
    *,
    tolerance: Tolerance | None = None,
    moves: tuple[Rearranging, Rearranging] | None = None,
    parts: Sequence[Sequence[slice] | None] = (None, None),
    options: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {}),
    transform: Sequence[str] = (),
    copy: Sequence[str] = (),
) -> str | None:
    """None where no command line can say it.

    Each side may get other `moves`, be cut to `parts`, or be described by further `options`.
    `transform` or `copy` has the options of that command, which EXPECTED is then piped through.
    """
    sources, addresses = [side.origin for side in pair.sides], []
    # Parts and moves are of the values as they are compared, which the names of axes may have moved.
    is_by_position = pair.options.by_position or bool(moves or any(parts) or transform)
    mask = pair.options.mask if pair.unmasked else None
    if mask and (mask.address is None or moves or any(parts)):
        return None
    for side, part in zip(pair.sides, parts, strict=True):
        if not can_be_named(side.origin) or (part and side.unmove) or (is_by_position and pair.is_realigned):
            return None
        addresses.append(as_argument(address_of_part(side.origin, part) if part else side.origin.address))
    described, start = list(map(own_options, sources)), ""
    if transform or copy:
        words = ["transform" if transform else "copy", addresses[1], *describing_flags(sources[1])]
        words += [*transform, "-o", STDIO] if transform else [STDIO, *copy]
        start, addresses[1], described[1] = f"tensorcli {shell_words(words)} | ", STDIO, {}
    words = [*addresses, *_describing(*({**a, **b} for a, b in zip(described, options, strict=True)))]
    words += shared_flags(sources[0])
    for prefix, how in zip(("", "2="), moves or pair.moves, strict=True):
        for flag, numbers in zip(("--transpose", "--reshape"), how[:2], strict=True):
            words += [] if numbers is None else [flag, prefix + number_list(numbers)]
    if is_by_position and all(any(side.dims) for side in pair.sides):
        words.append("--by-position")
    if pair.types_differ or transform or copy:
        words.append("--any-dtype")
    words += ["--mask", mask.address] if mask and mask.address else []
    return (
        f"{start}tensorcli diff {shell_words(words + _tolerance_flags(tolerance or pair.options.tolerance))}"
    )
