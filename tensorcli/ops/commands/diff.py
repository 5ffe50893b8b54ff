"""`diff`: pairing what two addresses name, and comparing each pair."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

import numpy as np

from tensorcli.core.address import is_within, normal_name, relative_name
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import NETCDF_FILLS
from tensorcli.core.nodes import GroupNode, LinkNode, Node, TensorNode, Unreadable
from tensorcli.core.notes import note
from tensorcli.kernels.differences import Findings
from tensorcli.ops.compare.attributes import attribute_text, differing
from tensorcli.ops.compare.leap import first_leap, relative_error
from tensorcli.ops.compare.masking import open_mask
from tensorcli.ops.compare.pairs import DiffOptions, Pair, Pairing, paired
from tensorcli.ops.compare.tensors import Comparer, failing_spot, with_forms
from tensorcli.ops.compare.untyped_inputs import described_by_each_other, opened_together
from tensorcli.ops.reports.verdicts import Comparison, DiffReport, Hint, Matched, Order, ShapeAndType
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.matching import Match, without
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, Walk, only_common, paired_by_name
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.storage.locations import is_stream

# How many of the failing tensors get hints and a grid of values.
EXPLAINED = 5
# So many pairs are opened and measured at once.
_AHEAD = 32
# Called for each pair of tensors once their values are compared.
Watch = Callable[[Comparison, Pair], None]


def _kind(side: Selected) -> str:
    """An object's kind in words. For a link they include its target, so the words can be compared."""
    node = side.node
    if not isinstance(node, LinkNode):
        return "a group" if isinstance(node, GroupNode) else "a tensor"
    target, root = node.target, side.match.root
    if node.kind != "external" and root and is_within(target, root):
        target = "/" + relative_name(normal_name(target), root)
    return f"a {node.kind} link to {target}"


def _stored_form(side: Selected | None) -> ShapeAndType | None:
    node = side and side.node
    return ShapeAndType(node.shape, node.type_name) if isinstance(node, TensorNode) else None


def _through_links(operand: Operand, other: Operand) -> Operand:
    """A soft link is compared as a link if, on both sides, it is one whose target is compared too."""
    links = {
        match.relative(node.name)
        for match in other.matches
        for node in match.nodes
        if isinstance(node, LinkNode) and node.kind == "soft" and match.holds_target(node)
    }

    def stays(match: Match, link: LinkNode) -> bool:
        return link.kind == "soft" and match.holds_target(link) and match.relative(link.name) in links

    return operand.with_links_followed(stays)


def _without_lone_scales(operand: Operand, other: Operand) -> Operand:
    """Leave out the activation scales of a quantized model, which its original lacks."""
    scales = [node for match in operand.matches for node in match.tensors() if node.scales_activations]
    if not scales or any(each.tensor.storage().parts for each in other.tensors()):
        return operand
    names = {each.relative_name for each in other.selected()}
    lone = {each.node for each in operand.tensors() if each.relative_name not in names}.intersection(scales)
    if lone:
        note(f"only {operand.text} has scales for activations, such as {scales[0].name}; they are left out")
    return operand._replace(matches=[without(match, lone.__contains__) for match in operand.matches])


def paired_rows(actual: Operand, expected: Operand, options: DiffOptions) -> tuple[list[Row], Order]:
    if actual.names_one_tensor or expected.names_one_tensor:
        first = actual.only_tensor()
        return [Row(first.name, (first, expected.only_tensor()))], "recorded"
    actual, expected = _through_links(actual, expected), _through_links(expected, actual)
    if not (actual.has_tensors or expected.has_tensors):
        raise TensorError(
            f"there is nothing to compare: neither {actual.text} nor {expected.text} holds a tensor",
            "Look at them with: tensorcli inspect",
        )
    actual, expected = _without_lone_scales(actual, expected), _without_lone_scales(expected, actual)
    if actual.records_order:
        return paired_by_name(actual, expected), "recorded"
    if options.reorders and expected.records_order:
        return [Row(row.name, row.sides[::-1]) for row in paired_by_name(expected, actual)], "recorded"
    return paired_by_name(actual, expected), "name"


def _counted_attrs(node: Node, patterns: Sequence[str]) -> dict[str, Any]:
    attrs = node.portable_attrs().items()
    return {key: value for key, value in attrs if not any(fnmatchcase(key, pattern) for pattern in patterns)}


def _with_attributes(result: Comparison, actual: Node, expected: Node, patterns: Sequence[str]) -> Comparison:
    attrs = [_counted_attrs(node, patterns) for node in (actual, expected)]
    for own in attrs:
        # netCDF has a default fill value, which other formats must state as an attribute.
        if isinstance(fill := own.get("_FillValue"), np.number) and fill == NETCDF_FILLS.get(fill.dtype.name):
            del own["_FillValue"]
    unreadable = [
        f"{key}: {value.reason}"
        for each in attrs
        for key, value in each.items()
        if isinstance(value, Unreadable)
    ]
    if unreadable:
        return result._replace(status="unreadable", detail=f"cannot read the attribute {unreadable[0]}")
    if not (keys := differing(attrs)):
        return result
    texts = {key: [attribute_text(each.get(key, "not set"))[:60] for each in attrs] for key in keys[:5]}
    shown = [f"{key} is {first} and {second} is expected" for key, (first, second) in texts.items()]
    detail = "; ".join(
        [*filter(None, [result.detail]), f"{len(keys)} attribute(s) differ: {'; '.join(shown)}"]
    )
    return result._replace(status="different" if result.ok else result.status, detail=detail)


class Differ(Walk[Comparison]):
    """`pairings` has the rows that were paired by value, and `expected` all tensors of EXPECTED, by name."""

    def __init__(
        self,
        work: Workspace,
        options: DiffOptions,
        watch: Watch | None = None,
        pairings: Mapping[str, Pairing] | None = None,
        expected: Mapping[str, Selected] | None = None,
    ) -> None:
        self.work, self.options, self.watch = work, options, watch
        self.pairings, self.expected = pairings or {}, expected or {}
        self.comparer = Comparer(work.engine)
        # How many tensors failed in a way that might be explained.
        self.explainable = 0
        # For each side, whether `--transpose` or `--reshape` is given and has fitted no tensor yet.
        self.idle_moves = [how.is_asked for how in options.moves]
        self._opened_ahead: dict[str, Pair] = {}

    def open(self, *sides: Selected) -> list[Variable]:
        return opened_together(self.work, sides)

    def _pair(self, name: str, actual: Selected, expected: Selected) -> Pair:
        options = self.options.for_name(name, actual.relative_name, expected.relative_name)
        if pairing := self.pairings.get(name):
            # The values were found in these places, whatever the names of the axes say.
            by_position = options.by_position or pairing.matched.how != "same"
            options = options._replace(moves=pairing.moves, by_position=by_position)
        left, right = (pairing and pairing.variables) or self.open(actual, expected)
        return paired(self.work.engine, left, right, options)

    def _passed(self, row: Row) -> Comparison | None:
        pairing = self.pairings.get(row.name)
        return pairing.passed if pairing and None not in row.sides else None

    def _look_ahead(self, rows: list[Row]) -> None:
        for name, (actual, expected) in (row for row in rows if not self._passed(row)):
            if actual and expected and all(isinstance(side.node, TensorNode) for side in (actual, expected)):
                # The error is raised again, and reported, when this row is compared.
                with suppress(TensorError):
                    self._opened_ahead[name] = self._pair(name, actual, expected)
        self.comparer.measure_ahead(self._opened_ahead)

    def over(self, rows: Iterable[Row]) -> list[Comparison]:
        comparisons, rest = [], iter(rows)
        # A pair that is reshaped may wait in scratch, so only one of those is opened at a time.
        may_reshape = self.options.squeeze or any(how.reshape for how in self.options.moves)
        for row in rest:
            coming, self._opened_ahead = [row], {}
            if self.comparer.expects_to_measure(self.options) and not may_reshape:
                coming += islice(rest, _AHEAD - 1)
                self._look_ahead(coming)
            comparisons += super().over(coming)
        return comparisons

    def _explained(self, result: Comparison, pair: Pair, found: Findings | None) -> Comparison:
        is_too_small = pair.actual.values.size < pair.expected.values.size
        if result.ok or (found is None and (result.status != "shape" or is_too_small)):
            return result
        self.explainable += 1
        result = result._replace(hints=None)
        if self.explainable > EXPLAINED:
            return result
        result = result._replace(spot=found and failing_spot(self.work.engine, pair, found))
        if not self.options.hints:
            return result
        # Imported here, since a comparison that passes should not wait for it.
        from tensorcli.ops.compare.hints.diagnosis import hints_for

        try:
            return result._replace(hints=tuple(hints_for(self.work, pair, found, self.expected)))
        except TensorError as error:
            # Where the shapes differ the verdict needed no values, and looking at them must not change it.
            note(f"there are no hints for {result.actual}: {error.cause}")
            return result

    def _values(self, result: Comparison, actual: Selected, expected: Selected) -> Comparison:
        try:
            if actual.tensor.is_null or expected.tensor.is_null:
                for side in (side for side in (actual, expected) if not side.tensor.is_null):
                    self.work.open(side)
                first, second = (
                    ShapeAndType(side.tensor.shape, side.tensor.type_name) for side in (actual, expected)
                )
                wrong_type = first.type_name != second.type_name and not self.options.any_dtype
                return with_forms(result, first, second, wrong_type=wrong_type)
            pair = self._opened_ahead.pop(result.name, None) or self._pair(result.name, actual, expected)
            self.idle_moves = [
                idle and not how.is_asked for idle, how in zip(self.idle_moves, pair.moves, strict=True)
            ]
            compared, found = self.comparer.compare(result.name, pair)
            if self.watch is not None:
                self.watch(compared, pair)
            return self._explained(compared, pair, found)
        except TensorError as error:
            return result._replace(status="unreadable", detail=str(error))

    def tensor(self, row: Row) -> Comparison:
        if passed := self._passed(row):
            return passed
        actual, expected = row.sides
        addresses = actual and actual.node.address, expected and expected.node.address
        result = Comparison(row.name, *addresses, "equal", forms=tuple(map(_stored_form, row.sides)))
        if actual is None or expected is None:
            return result._replace(status="extra" if actual else "missing")
        if _kind(actual) != _kind(expected):
            detail = f"it is {_kind(actual)}, and {_kind(expected)} is expected"
            return result._replace(status="different", detail=detail)
        if isinstance(actual.node, TensorNode):
            result = self._values(result, actual, expected)
        if self.options.attrs and result.status != "unreadable":
            result = _with_attributes(result, actual.node, expected.node, self.options.exclude_attrs)
        if self.options.matches_values:
            pairing = self.pairings.get(row.name)
            result = result._replace(matched=pairing.matched if pairing else Matched(expected.relative_name))
        return result

    def link(self, row: Row) -> Comparison:
        return self.tensor(row)

    def group(self, row: Row) -> Comparison | None:
        """Compare two groups' attributes. Their contents are compared in rows of their own."""
        patterns = self.options.exclude_attrs
        if not (self.options.attrs and any(_counted_attrs(side.node, patterns) for side in row.present)):
            return None
        result = self.tensor(row)
        return None if result.ok else result


def _name_hints(rows: list[Row]) -> tuple[Hint, ...]:
    if not any(None in row.sides for row in rows):
        return ()
    from tensorcli.ops.compare.hints.names import renamed_hints

    actual, expected = (
        {row.name: form.shape for row in rows if (form := _stored_form(row.sides[at]))} for at in (0, 1)
    )
    return tuple(renamed_hints(actual, expected))


def _require_values(report: DiffReport) -> None:
    """Refuse to pass a comparison in which no value was read."""
    void = [each for each in report.comparisons if each.is_void]
    if report.ok and void and not any(each.count_all for each in report.comparisons):
        raise TensorError(
            f"there is nothing to compare: no value of {report.actual} is selected",
            "Check the index and the layout.",
        )
    if report.ok and not any(any(each.forms) for each in report.comparisons):
        raise TensorError(
            f"there is nothing to compare: {report.actual} and {report.expected} have no tensor in common",
            "Make the names agree with --rename.",
        )
    if void:
        note(f"no value is selected in {len(void):,} of the tensors, such as {void[0].actual}")


def _require_options_used(differ: Differ, comparisons: list[Comparison]) -> None:
    compared = [each for each in comparisons if each.count_all or each.status == "shape"]
    if compared and any(differ.idle_moves) and not differ.pairings:
        raise TensorError("--transpose or --reshape fits none of the tensors", "Give every axis once.")
    shapes = [form.shape or () for each in compared for form in each.forms if form]
    mask = differ.options.mask
    if mask and shapes and all(shape[: mask.values.ndim] != mask.values.shape for shape in shapes):
        raise TensorError(
            f"the mask's shape, {mask.values.shape}, is not the start of any tensor's, such as {shapes[0]}",
            "Index the mask to drop or add axes, as in 'mask.npy[0]' or 'mask.npy[None]'.",
        )


def _paired_by_value(
    work: Workspace, rows: list[Row], options: DiffOptions
) -> tuple[list[Row], dict[str, Pairing]]:
    from tensorcli.ops.compare.by_value.matching import ValueMatcher

    def verify(proposed: list[Row], pairings: Mapping[str, Pairing]) -> list[Comparison]:
        return Differ(work, options._replace(hints=False), None, pairings).over(proposed)

    matcher = ValueMatcher(work, rows, options, verify)
    return matcher.rows(), matcher.pairings()


def _leap(differ: Differ, rows: list[Row], comparisons: list[Comparison]) -> int | None:
    """The quick test takes no figures, so the tensors that it passed before a failure are measured now."""
    last = max((at for at, each in enumerate(comparisons) if not each.ok and each.count_all), default=0)
    earlier = {
        each.name for each in comparisons[:last] if each.status == "close" and each.figures.rmse is None
    }
    pairings = {name: each._replace(passed=None) for name, each in differ.pairings.items() if name in earlier}
    measuring = Differ(differ.work, differ.options._replace(measure=True), None, pairings)
    measured = {
        each.name: each
        for each in measuring.over(row for row in rows if row.name in earlier and None not in row.sides)
    }
    return first_leap(
        [measured.get(each.name, each) if each.ok else each for each in comparisons[: last + 1]]
    )


def _size_of_error(comparison: Comparison) -> float:
    error = relative_error(comparison)
    return error if error is not None else 0.0 if comparison.ok else math.inf


def diff(
    work: Workspace, actual: str, expected: str, options: DiffOptions, watch: Watch | None = None
) -> DiffReport:
    work = described_by_each_other(work, [actual, expected])
    first, second = work.select_all([actual, expected])
    first.require_all_read()
    second.require_all_read()
    rows, order = paired_rows(first, second, options)
    if actual == expected and is_stream(split_address(actual).file):
        raise TensorError(f"{actual} is read once, so it would be compared with itself", "Name a file too.")
    options = options.among(rows)
    if options.mask_address is not None:
        options = options._replace(mask=open_mask(work, options.mask_address))
    others = {row.name: side for row in rows if (side := row.sides[1]) and isinstance(side.node, TensorNode)}
    pairings: dict[str, Pairing] = {}
    if options.matches_values:
        rows, pairings = _paired_by_value(work, rows, options)
    hints = _name_hints(rows) if options.hints and not options.matches_values else ()
    differ = Differ(work, options, watch, pairings, others)
    comparisons = differ.over(only_common(rows) if options.common and not options.matches_values else rows)
    _require_options_used(differ, comparisons)
    unexplained = max(0, differ.explainable - EXPLAINED) if options.hints else 0
    leap = _leap(differ, rows, comparisons)
    if leap is not None and comparisons[leap].hints is None and differ.explainable > EXPLAINED:
        # However late it comes, this is the one whose cause matters.
        row = next(row for row in rows if row.name == comparisons[leap].name and None not in row.sides)
        comparisons[leap] = Differ(work, options, None, pairings, others).tensor(row)
        unexplained = max(0, unexplained - 1)
    if options.sorts_by_error:
        ranking = sorted(range(len(comparisons)), key=lambda at: -_size_of_error(comparisons[at]))
        comparisons, leap = [comparisons[at] for at in ranking], None if leap is None else ranking.index(leap)
    report = DiffReport(
        actual, expected, options.tolerance_text, comparisons, order, hints, unexplained, leap
    )
    report = report._replace(has_logits=options.logits, matches_values=options.matches_values)
    _require_values(report)
    return report


def _one_sided(work: Workspace, text: str, *, is_actual: bool) -> list[Comparison]:
    rows = (
        Row(each.name, (each, None) if is_actual else (None, each)) for each in work.select(text).selected()
    )
    return Differ(work, DiffOptions()).over(rows)


def changes(work: Workspace, new: str | None, old: str | None) -> list[Comparison]:
    """What differs between two versions of a file, attributes included. None is an absent one."""
    if new is None or old is None:
        return _one_sided(work, new or old or "", is_actual=old is None)
    options = DiffOptions(any_dtype=True, attrs=True, measure=True, hints=False)
    first, second = work.select_all([new, old])
    is_one = first.names_one_tensor and second.names_one_tensor
    rows = (
        paired_rows(first, second, options)[0]
        if is_one
        else paired_by_name(_through_links(first, second), _through_links(second, first))
    )
    return Differ(work, options).over(rows)
