"""The options that say how two tensors are compared."""

from typing import Annotated, Any, cast

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, Repeated, flag, option
from tensorcli.cli.options.common import OnlyCommon
from tensorcli.core.errors import TensorError
from tensorcli.kernels.closeness import Tolerance
from tensorcli.ops.compare.pairs import DiffOptions, Lining


def _cosine(text: str) -> float:
    if not -1 <= (value := float(values.real(text))) <= 1:
        raise TensorError(f"'{text}' is not a cosine, from -1 to 1")
    return value


def _tolerance(
    rtol: Annotated[
        float | None,
        option("--rtol", read=values.amount, metavar="R", help="A value passes if |a - e| <= A + R * |e|."),
    ] = None,
    atol: Annotated[
        float | None,
        option("--atol", read=values.amount, metavar="A", help="The absolute part of that tolerance."),
    ] = None,
    ulp: Annotated[
        int | None,
        option(
            "--ulp",
            read=values.count,
            metavar="N",
            help="A value also passes within N steps of ACTUAL's type.",
        ),
    ] = None,
    max_rel_l2: Annotated[
        float | None,
        option(
            "--max-rel-l2",
            read=values.amount,
            metavar="X",
            help="Judge each tensor as a whole: the norm of a - e is at most X times that of e.",
        ),
    ] = None,
    min_cosine: Annotated[
        float | None,
        option(
            "--min-cosine", read=_cosine, metavar="X", help="Likewise: the cosine of a and e is at least X."
        ),
    ] = None,
    no_equal_nan: Annotated[bool, flag("--no-equal-nan", help="NaN does not equal NaN.")] = False,
) -> Tolerance:
    return Tolerance.asked(rtol, atol, ulp, max_rel_l2, min_cosine, equal_nan=not no_equal_nan)


def _linings(
    transpose: Annotated[
        Repeated,
        option(
            "--transpose",
            read=values.numbered(values.axes),
            metavar="AXES",
            help="Reorder the axes of ACTUAL, or with 2= those of EXPECTED.",
        ),
    ] = None,
    reshape: Annotated[
        Repeated,
        option(
            "--reshape",
            read=values.numbered(values.open_shape),
            metavar="SHAPE",
            help="Then give that side this shape; one -1 is worked out.",
        ),
    ] = None,
) -> tuple[Lining, Lining]:
    sides: list[dict[str, Any]] = [{}, {}]
    for key, given in (("transpose", transpose), ("reshape", reshape)):
        for number, value in cast(list[tuple[int | None, Any]], given or ()):
            if (number or 0) > 1 or sides[number or 0].setdefault(key, value) != value:
                raise TensorError(f"--{key} is for ACTUAL or EXPECTED, once each", "Use 2= for EXPECTED.")
    return Lining(**sides[0]), Lining(**sides[1])


ToleranceOptions = Annotated[Tolerance, OptionGroup(_tolerance, "Options")]
LiningOptions = Annotated[tuple[Lining, Lining], OptionGroup(_linings, "Options")]
Squeeze = Annotated[bool, flag("--squeeze", help="Ignore axes of length 1.")]


def _comparing(
    *,
    tolerance: ToleranceOptions,
    any_dtype: Annotated[
        bool, flag("--any-dtype", help="Compare values even if the stored types differ.")
    ] = False,
    attrs: Annotated[bool, flag("--attrs", help="Compare attributes too.")] = False,
    linings: LiningOptions,
    squeeze: Squeeze = False,
    common: OnlyCommon = False,
    table: Annotated[
        bool, flag("--table", help="Show the size of every tensor's error, and where it first leaps.")
    ] = False,
    no_hints: Annotated[
        bool, flag("--no-hints", help="Do not look for the reason why a tensor differs.")
    ] = False,
) -> DiffOptions:
    return DiffOptions(
        tolerance,
        any_dtype,
        attrs,
        table=table,
        linings=linings,
        squeeze=squeeze,
        common=common,
        hints=not no_hints,
    )


ComparingOptions = Annotated[DiffOptions, OptionGroup(_comparing, "Options")]
