"""Preparing two variables for comparison: choosing the types to compare in, and lining up their axes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tensorcli.core.dtypes import dtype_name, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.engines.base import Engine
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.masking import PositionMask
from tensorcli.ops.reports.verdicts import Comparison, Matched
from tensorcli.ops.select.walk import Row, names_matching
from tensorcli.ops.variables.align import Misaligned, align, in_one_time_unit, require_same_units
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.variables.variable import Variable

_MOVES = ("transpose", "reshape")
_UNITS = frozenset({"units"})


class Setting(NamedTuple):
    """An option of the tolerance or the moves, as it was given."""

    # A field of Tolerance or of Rearranging.
    key: str
    value: Any
    # Empty if it is for all tensors.
    pattern: str = ""
    side: int = 0
    # The names that the pattern matches, once they are known.
    names: frozenset[str] = frozenset()


class DiffOptions(NamedTuple):
    tolerance: Tolerance = Tolerance()
    any_dtype: bool = False
    attrs: bool = False
    # Whether every figure is wanted of tensors that pass, which takes longer.
    measure: bool = False
    # Whether the report is to have a row for every tensor.
    table: bool = False
    # For ACTUAL and for EXPECTED.
    moves: tuple[Rearranging, Rearranging] = (Rearranging(), Rearranging())
    squeeze: bool = False
    common: bool = False
    by_position: bool = False
    hints: bool = True
    # Patterns for the attributes that do not count.
    exclude_attrs: Sequence[str] = ()
    # Whether to follow EXPECTED's order where only it records one.
    reorders: bool = True
    logits: bool = False
    # The address that was given, and then what it holds.
    mask_address: str | None = None
    mask: PositionMask | None = None
    matches_values: bool = False
    sorts_by_error: bool = False
    # Kept if any has a pattern. `tolerance` and `moves` are then for the tensors that none matches.
    settings: tuple[Setting, ...] = ()

    def _as_set(self, settings: Sequence[Setting]) -> "DiffOptions":
        """Of two for the same thing, the later one holds."""
        rules = {each.key: each.value for each in settings if each.key not in _MOVES}
        first, second = (
            Rearranging(
                **{each.key: each.value for each in settings if each.key in _MOVES and each.side == side}
            )
            for side in (0, 1)
        )
        return self._replace(tolerance=Tolerance.asked(**rules), moves=(first, second), settings=())

    def with_settings(self, settings: Sequence[Setting]) -> "DiffOptions":
        plain = [each for each in settings if not each.pattern]
        patterned = [each for each in settings if each.pattern]
        return self._as_set(plain)._replace(settings=(*plain, *patterned) if patterned else ())

    def among(self, rows: Sequence[Row]) -> "DiffOptions":
        """With the names that each pattern matches. One that matches none is an error."""

        def found(setting: Setting) -> Setting:
            option = f"the pattern {setting.pattern} of --{setting.key.replace('_', '-')}"
            return setting._replace(names=frozenset(names_matching(rows, option, setting.pattern)))

        return self._replace(settings=tuple(found(each) if each.pattern else each for each in self.settings))

    def for_name(self, *names: str) -> "DiffOptions":
        """For one pair, whose tensors go by these names."""
        if not self.settings:
            return self
        return self._as_set(
            [each for each in self.settings if not each.pattern or each.names.intersection(names)]
        )

    @property
    def tolerance_text(self) -> str:
        own = [
            f"{each.key.replace('_', '-')} {each.value:g} for {each.pattern}"
            for each in self.settings
            if each.pattern and each.key not in _MOVES
        ]
        return "; ".join([*own, f"otherwise {self.tolerance}"]) if own else str(self.tolerance)


class Pairing(NamedTuple):
    """Two tensors that `--match values` has paired."""

    matched: Matched
    moves: tuple[Rearranging, Rearranging]
    # Unless one is a slice, which has not been opened yet.
    variables: tuple[Variable, Variable] | None
    # Their comparison, once it has passed.
    passed: Comparison | None = None


class Pair(NamedTuple):
    actual: Variable
    expected: Variable
    options: DiffOptions
    # What the options did to each, with no negative axis or length.
    moves: tuple[Rearranging, Rearranging]
    # Whether the names and coordinates of the axes moved either further; or why they cannot be lined up.
    is_realigned: bool = False
    misalignment: str | None = None
    # If `--mask` fits: the pair as it was before, and how many values are now zero in their place.
    unmasked: "Pair | None" = None
    left_out: int = 0

    @property
    def sides(self) -> tuple[Variable, Variable]:
        return self.actual, self.expected

    @property
    def step(self) -> float | None:
        """The distance between neighbouring values of ACTUAL, if it is quantized."""
        return (self.unmasked or self).actual.encoding.step

    @property
    def types_differ(self) -> bool:
        """Whether the types differ. Text files and times have none; packed values use their real one."""
        if self.unmasked:
            return self.unmasked.types_differ
        origins = [side.origin for side in self.sides]
        if origins[0].type_name == origins[1].type_name or any(
            each.node.has_guessed_type for each in origins
        ):
            return False
        first, second = (
            dtype_name(side.values.dtype) if side.encoding.attrs else side.origin.type_name
            for side in self.sides
        )
        return first != second and not all(each.times and not each.description.stored for each in origins)


def rearranged(engine: Engine, variable: Variable, how: Rearranging) -> tuple[Variable, Rearranging]:
    """The rearranged variable, and what was done.

    Among many tensors, the options apply only where they fit.
    """
    if not how.is_asked:
        return variable, how
    try:
        how = how.fitted(variable)
    except TensorError as error:
        if not variable.origin.selected.is_one_of_many:
            raise error.about(variable.label) from error
        return variable, Rearranging()
    return how.apply(engine, variable), how


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _require_one_heading(sides: list[Variable]) -> None:
    """Refuse two one-column tables with different headings. A column that was picked by name may have any."""
    nodes = [side.origin.node for side in sides]
    headings = [
        node.table.heading if node.table and node.address == node.container.path else None for node in nodes
    ]
    if all(headings) and headings[0] != headings[1]:
        raise Misaligned(
            f"the column is {headings[0]} in {nodes[0].address}, but {headings[1]} in {nodes[1].address}",
            "To compare the values alone, add --by-position.",
        )


def _aligned(engine: Engine, sides: list[Variable], options: DiffOptions) -> list[Variable]:
    if not any(sides[0].dims):
        return sides
    # Axes that the options have put in an order stay in it.
    if options.by_position or (any(how.is_asked for how in options.moves) and sides[0].dims != sides[1].dims):
        return sides
    _require_one_heading(sides)
    if options.squeeze and all(any(side.dims) for side in sides):
        sides = [
            side.taken({dim: 0 for dim, n in zip(side.dims, side.shape, strict=True) if dim and n == 1})
            for side in sides
        ]
    return align(engine, sides, broadcasts=False) if len(sides[0].dims) == len(sides[1].dims) else sides


def _units_count(sides: list[Variable], options: DiffOptions) -> bool:
    if options.by_position or any(fnmatchcase("units", pattern) for pattern in options.exclude_attrs):
        return False
    # Asking for one attribute spares most tensors the reading of all.
    return all(not side.origin.description.stored and side.origin.node.some_attrs(_UNITS) for side in sides)


def paired(engine: Engine, actual: Variable, expected: Variable, options: DiffOptions) -> Pair:
    tolerance, misalignment = options.tolerance, None
    if tolerance.ulp is not None and actual.origin.encoding.operands:
        raise TensorError(
            f"{actual.label} has scales that are a tensor, so --ulp has no single step to count",
            "Use --atol or --max-rel-l2, or compare the stored values with --stored.",
        )
    (actual, first), (expected, second) = map(rearranged, [engine] * 2, (actual, expected), options.moves)
    sides = [actual, expected]
    try:
        sides = sides if actual.origin.description.stored else in_one_time_unit(sides)
        sides = _aligned(engine, sides, options)
        if _units_count(sides, options):
            require_same_units(sides)
    except Misaligned as error:
        misalignment = str(error).removesuffix(".")
    (left, right), is_realigned = (
        sides,
        (actual.unmove, expected.unmove) != tuple(side.unmove for side in sides),
    )
    is_exact = not (tolerance.rtol or tolerance.atol or tolerance.judges_whole or options.logits)
    is_fine = all(is_integer(side.stored.dtype) and side.stored.dtype.itemsize == 8 for side in sides)
    if (
        is_exact
        and is_fine
        and left.encoding.steps == right.encoding.steps
        and (tolerance.equal_nan or not left.encoding.mask)
    ):
        # Different codes of 64 bits may be the same float64.
        left, right = left.holding(left.stored), right.holding(right.stored)
    if options.squeeze and left.shape != right.shape and squeezed(left.shape) == squeezed(right.shape):
        left, first = left.reshaped(engine, right.shape), first._replace(reshape=right.shape)
    pair = Pair(left, right, options, (first, second), is_realigned, misalignment)
    if (
        (mask := options.mask)
        and left.shape == right.shape
        and mask.fits(left.values)
        and mask.fits(right.values)
    ):
        pair = pair._replace(
            actual=mask.apply(left),
            expected=mask.apply(right),
            unmasked=pair,
            left_out=mask.left_out(left.values),
        )
    return pair
