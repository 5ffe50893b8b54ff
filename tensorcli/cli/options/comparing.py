"""The options that say how two tensors are compared."""

from collections.abc import Callable
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, choice, flag, option
from tensorcli.cli.options.common import BY_POSITION, ONLY_COMMON
from tensorcli.core.errors import TensorError
from tensorcli.ops.compare.pairs import DiffOptions, Setting


def _between(least: int, what: str) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not least <= (value := float(values.real(text))) <= 1:
            raise TensorError(f"'{text}' is not {what}, from {least} to 1")
        return value

    return read


def _tolerance(
    rtol: Repeated = option(
        "R",
        "A value passes if |a - e| <= A + R * |e|. PATTERN=R is for those tensors. May be repeated.",
        values.patterned(values.amount),
    ),
    atol: Repeated = option(
        "A", "The absolute part of that tolerance; or PATTERN=A.", values.patterned(values.amount)
    ),
    ulp: Repeated = option(
        "N",
        "A value also passes within N steps of ACTUAL's type; or PATTERN=N.",
        values.patterned(values.count),
    ),
    max_rel_l2: Repeated = option(
        "X",
        "Judge each tensor as a whole, and its median row: the norm of a - e is at most X times that of e; "
        "or PATTERN=X.",
        values.patterned(values.amount),
    ),
    min_cosine: float | None = option(
        "X", "Judge each tensor as a whole: the cosine of a and e is at least X.", _between(-1, "a cosine")
    ),
    per_row: bool = flag("Apply --max-rel-l2 and --min-cosine to every row, not only the median one."),
    no_equal_nan: bool = flag("NaN does not equal NaN."),
) -> list[Setting]:
    if per_row and not max_rel_l2 and min_cosine is None:
        raise TensorError("--per-row has no rule to apply to the rows", "Add --max-rel-l2 or --min-cosine.")
    repeated = {"rtol": rtol, "atol": atol, "ulp": ulp, "max_rel_l2": max_rel_l2}
    return [
        *(Setting(key, value, pattern) for key, given in repeated.items() for pattern, value in given or ()),
        Setting("min_cosine", min_cosine),
        Setting("per_row", per_row),
        Setting("equal_nan", not no_equal_nan),
    ]


def _moves(
    transpose: Repeated = option(
        "AXES",
        "Reorder the axes of ACTUAL, or with 2= those of EXPECTED. PATTERN=AXES is for those tensors.",
        values.numbered(values.patterned(values.axes)),
    ),
    reshape: Repeated = option(
        "SHAPE", "Then give that side this shape; one -1 is worked out.", values.numbered(values.open_shape)
    ),
) -> list[Setting]:
    settings = [Setting("transpose", axes, pattern, side or 0) for side, (pattern, axes) in transpose or ()]
    settings += [Setting("reshape", shape, side=side or 0) for side, shape in reshape or ()]
    given: dict[tuple[str, str, int], Any] = {}
    for key, value, pattern, side, _ in settings:
        if side > 1 or given.setdefault((key, pattern, side), value) != value:
            raise TensorError(f"--{key} is for ACTUAL or EXPECTED, once each", "Use 2= for EXPECTED.")
    return settings


ToleranceOptions = Annotated[list[Setting], OptionGroup(_tolerance, "Options")]
MoveOptions = Annotated[list[Setting], OptionGroup(_moves, "Options")]
SQUEEZE = flag("Ignore axes of length 1.")


def _comparing(
    *,
    tolerance: ToleranceOptions,
    logits: bool = flag("Read the last axis as scores, and measure their KL divergence and top-1 agreement."),
    max_kl: float | None = option("X", "Judge logits: their mean KL divergence is at most X.", values.amount),
    min_top1: float | None = option(
        "X", "Judge logits: at least this fraction of rows has the same top-1 index.", _between(0, "a share")
    ),
    mask: str | None = option(
        "ADDRESS", "Leave out the positions where this is zero, in tensors whose leading axes it fits."
    ),
    any_dtype: bool = flag("Compare values even if the stored types differ."),
    attrs: bool = flag("Compare attributes too."),
    exclude_attr: Repeated = option("PATTERN", "Compare the attributes, but not these. May be repeated."),
    match: str = choice(
        ("names", "values"),
        "With values, tensors that names do not pair are paired by their contents.",
        {"name": "names", "value": "values"},
        default="names",
    ),
    moves: MoveOptions,
    squeeze: bool = SQUEEZE,
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    table: bool = flag("Show the size of every tensor's error."),
    sort: str | None = choice(("error",), "Show that table with the largest error first."),
    no_hints: bool = flag("Do not look for the reason why a tensor differs."),
) -> DiffOptions:
    options = DiffOptions(
        any_dtype=any_dtype,
        attrs=attrs or bool(exclude_attr),
        exclude_attrs=exclude_attr or (),
        table=table or sort is not None,
        squeeze=squeeze,
        common=common,
        by_position=by_position,
        hints=not no_hints,
        logits=logits or max_kl is not None or min_top1 is not None,
        mask_address=mask,
        matches_values=match == "values",
        sorts_by_error=sort is not None,
    )
    return options.with_settings(
        [*tolerance, Setting("max_kl", max_kl), Setting("min_top1", min_top1), *moves]
    )


ComparingOptions = Annotated[DiffOptions, OptionGroup(_comparing, "Options")]
