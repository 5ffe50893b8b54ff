"""The options that say how two tensors are compared."""

from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, flag, option
from tensorcli.cli.options.common import BY_POSITION, ONLY_COMMON
from tensorcli.core.errors import TensorError
from tensorcli.kernels.closeness import Tolerance
from tensorcli.ops.compare.pairs import DiffOptions
from tensorcli.ops.variables.rearranging import Rearranging


def _cosine(text: str) -> float:
    if not -1 <= (value := float(values.real(text))) <= 1:
        raise TensorError(f"'{text}' is not a cosine, from -1 to 1")
    return value


def _tolerance(
    rtol: float | None = option("R", "A value passes if |a - e| <= A + R * |e|.", values.amount),
    atol: float | None = option("A", "The absolute part of that tolerance.", values.amount),
    ulp: int | None = option("N", "A value also passes within N steps of ACTUAL's type.", values.count),
    max_rel_l2: float | None = option(
        "X", "Judge each tensor as a whole: the norm of a - e is at most X times that of e.", values.amount
    ),
    min_cosine: float | None = option("X", "Likewise: the cosine of a and e is at least X.", _cosine),
    per_row: bool = flag("Those two hold for every row, not only for the whole and the median row."),
    no_equal_nan: bool = flag("NaN does not equal NaN."),
) -> Tolerance:
    if per_row and max_rel_l2 is None and min_cosine is None:
        raise TensorError("--per-row has no rule to apply to the rows", "Add --max-rel-l2 or --min-cosine.")
    return Tolerance.asked(
        rtol, atol, ulp, max_rel_l2, min_cosine, equal_nan=not no_equal_nan, per_row=per_row
    )


def _moves(
    transpose: Repeated = option(
        "AXES", "Reorder the axes of ACTUAL, or with 2= those of EXPECTED.", values.numbered(values.axes)
    ),
    reshape: Repeated = option(
        "SHAPE", "Then give that side this shape; one -1 is worked out.", values.numbered(values.open_shape)
    ),
) -> tuple[Rearranging, Rearranging]:
    sides: list[dict[str, Any]] = [{}, {}]
    for key, given in (("transpose", transpose), ("reshape", reshape)):
        for number, value in given or ():
            if (number or 0) > 1 or sides[number or 0].setdefault(key, value) != value:
                raise TensorError(f"--{key} is for ACTUAL or EXPECTED, once each", "Use 2= for EXPECTED.")
    return Rearranging(**sides[0]), Rearranging(**sides[1])


ToleranceOptions = Annotated[Tolerance, OptionGroup(_tolerance, "Options")]
MoveOptions = Annotated[tuple[Rearranging, Rearranging], OptionGroup(_moves, "Options")]
SQUEEZE = flag("Ignore axes of length 1.")


def _comparing(
    *,
    tolerance: ToleranceOptions,
    any_dtype: bool = flag("Compare values even if the stored types differ."),
    attrs: bool = flag("Compare attributes too."),
    exclude_attr: Repeated = option("PATTERN", "Compare the attributes, but not these. May be repeated."),
    moves: MoveOptions,
    squeeze: bool = SQUEEZE,
    common: bool = ONLY_COMMON,
    by_position: bool = BY_POSITION,
    table: bool = flag("Show the size of every tensor's error, and where it first leaps."),
    no_hints: bool = flag("Do not look for the reason why a tensor differs."),
) -> DiffOptions:
    return DiffOptions(
        tolerance,
        any_dtype,
        attrs or bool(exclude_attr),
        exclude_attrs=exclude_attr or (),
        table=table,
        moves=moves,
        squeeze=squeeze,
        common=common,
        by_position=by_position,
        hints=not no_hints,
    )


ComparingOptions = Annotated[DiffOptions, OptionGroup(_comparing, "Options")]
