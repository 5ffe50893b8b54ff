"""Pairing the inputs of a computation into rows, and planning the result of each row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensorcli.core.address import name_matcher
from tensorcli.core.axes import Axis, named_among
from tensorcli.core.dtypes import is_complex, is_inexact, is_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import GroupNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.ops.delivery.templates import Template, has_fields
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.operands import Operand, Selected, require_axes
from tensorcli.ops.select.walk import Row, one_by_one, only_common, paired_by_name, require_paired
from tensorcli.ops.variables.align import align, in_one_time_unit, require_same_units
from tensorcli.ops.variables.find_coordinates import coordinates_among, key_of
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion

COORDINATES, NO_NUMBERS, NOT_CHOSEN = "are coordinates", "hold no numbers", "--only leaves out"


class Computation(NamedTuple):
    """What a command computes, and from which addresses."""

    addresses: Sequence[str]
    # Plans a result from inputs that go together, in the order of the command line. It computes nothing.
    operation: Callable[[Sequence[Variable]], Variable]
    # What a table of results calls their column.
    label: str
    only_common: bool = False
    by_position: bool = False
    keep_dtypes: bool = False
    # Whether each file of a pattern is an input of its own.
    across: bool = False
    # The axes that it works along, if the user gave any. Tensors with none of these names are skipped.
    axes: Sequence[Axis | None] = ()
    # Changes a row's inputs before they are lined up.
    prepare: Callable[[Sequence[Variable]], list[Variable]] = list
    # Inputs after `addresses`, which give no result its name. These may be templates.
    further: Sequence[str] = ()
    # If there are any patterns, the tensors that match none of them are skipped.
    only: Sequence[str] = ()


def _inputs_across(operands: Sequence[Operand], is_excluding: bool) -> list[Operand]:
    """The inputs of `--across`: each file, or each tensor if the only address is a pattern of names."""
    files = [file for operand in operands for file in operand.by_file()]
    if is_excluding:
        # --exclude may name whole files.
        files = [file for file in files if file.has_tensors] or files
    if len(files) > 1:
        return files
    if (match := files[0].matches[0]).kind != "pattern":
        if match.has_file_pattern or len(operands) > 1:
            note(f"--across has only one input, {files[0].text}")
            return files
        raise TensorError(
            f"--across needs several inputs, and {files[0].text} is one",
            "Name more, or a pattern of files or of tensors, such as 'FILE:*'.",
        )
    return [
        files[0]._replace(
            text=node.address, matches=[match._replace(kind="tensor", root=node.name, nodes=[node])]
        )
        for node in match.tensors()
    ]


def _matches(pattern: str, selected: Selected) -> bool:
    return any(map(name_matcher(pattern), (selected.name, selected.relative_name)))


class Plan:
    """The rows of a computation. With one tensor in each input there is one row, whatever their names."""

    def __init__(
        self, work: Workspace, computation: Computation, conversion: Conversion, keeps_links: bool
    ) -> None:
        self.work, self.computation, self.conversion = work, computation, conversion
        stays = Match.is_alias if keeps_links else None
        texts, count = [*computation.addresses, *computation.further], len(computation.addresses)
        self._templates = [
            Template(work, text, number)
            for number, text in enumerate(texts)
            if number >= count and has_fields(text)
        ]
        numbers = sorted({*range(len(texts))} - {each.number for each in self._templates})
        selected = work.select_all([texts[number] for number in numbers], numbers=numbers)
        operands = [each.with_links_followed(stays) for each in selected]
        if computation.further and all(len(each.tensors()) == 1 for each in operands[:count]):
            for operand in operands[count:]:
                operand.only_tensor()
        operands = _inputs_across(operands, bool(work.reading.exclude)) if computation.across else operands
        for operand in operands:
            operand.require_tensors()
        self.operands = operands
        # What `reason_to_pass` opened last, which `result` needs next.
        self._opened: tuple[Selected, Variable] | None = None
        tensors = [operand.tensors() for operand in operands]
        self.is_single = all(len(each) == 1 for each in tensors)
        self.named_axes = named_among(computation.axes)
        require_axes(operands, self.named_axes)
        self.is_by_name = bool(self.named_axes) or work.reading.has_cuts
        self._coordinates = {
            key for each in operands for match in each.matches for key in coordinates_among(match.nodes)
        }
        # The inputs that are a single tensor, by their position. Each goes with every row.
        self._lone: dict[int, Selected] = {}
        for at, own in enumerate(tensors):
            # After an input of many tensors, a data set of one variable counts as that tensor.
            if any(len(each) > 1 for each in tensors[:at]):
                own = [each for each in own if not self._is_coordinate(each)] or own
            if self._is_lone(operands[at], own, tensors[:at] + tensors[at + 1 :]):
                self._lone[at] = own[0]
        self._places = [at for at in range(len(operands)) if self.is_single or at not in self._lone]
        paired = [operands[at] for at in self._places]
        # The input whose names and attributes the results get.
        self.leading = paired[0]
        self.rows = (
            [Row(tensors[0][0].name, tuple(each[0] for each in tensors))]
            if self.is_single
            else self._rows(paired)
        )
        self._require_matches()

    def _is_chosen(self, selected: Selected) -> bool:
        only = self.computation.only
        return not only or any(_matches(pattern, selected) for pattern in only)

    def _require_matches(self) -> None:
        """Refuse a pattern that matches nothing. Otherwise a misspelling would silently give a plain copy."""
        if not (self.computation.only or self._templates):
            return
        tensors = [row.first for row in self.rows if isinstance(row.first.node, TensorNode)]
        for pattern in self.computation.only:
            if not any(_matches(pattern, each) for each in tensors):
                raise TensorError(
                    f"--only '{pattern}' matches nothing in {self.leading.text}",
                    f"Its names are like '{self.leading.tensors()[0].relative_name}'.",
                )
        chosen = list(filter(self._is_chosen, tensors))
        for template in self._templates:
            if not (matched := list(filter(template.find, chosen))):
                raise template.matches_nothing(chosen[0])
            template.require_all_placed(self.leading)
            chosen = matched

    @property
    def has_coordinates(self) -> bool:
        return bool(self._coordinates)

    def _is_coordinate(self, selected: Selected) -> bool:
        return key_of(selected.node) in self._coordinates

    def _is_lone(
        self, operand: Operand, own: Sequence[Selected], tensors: Sequence[Sequence[Selected]]
    ) -> bool:
        if self.is_single or len(own) > 1:
            return False
        if operand.names_one_tensor:
            return True
        # A file of one tensor may be a part of the others, such as the one layer that was tuned.
        names = (each.relative_name for others in tensors if len(others) > 1 for each in others)
        if self.computation.only_common or own[0].relative_name in names:
            return False
        raise TensorError(
            f"{operand.text} holds one tensor, '{own[0].relative_name}', and no other input has that name",
            f"For it to go with each of the others, name it: {own[0].node.address}",
        )

    def _rows(self, operands: Sequence[Operand]) -> list[Row]:
        if len(operands) == 1:
            return one_by_one(operands[0])
        rows = paired_by_name(*operands)
        # An input need not have the coordinates of axes that it lacks.
        data = [row for row in rows if not self._is_coordinate(row.first)]
        copied = {row.name for row in data if row.sides[0] and not self._is_chosen(row.first)}
        data = [row for row in data if self._is_chosen(row.first)]
        data = only_common(data) if self.computation.only_common and data else data
        require_paired(
            operands, data, "Take only the shared names with --common, or make them agree with --rename."
        )
        names = {row.name for row in data if row.sides[0] or not isinstance(row.first.node, GroupNode)}
        names |= copied
        return [row for row in rows if row.name in names or self._is_coordinate(row.first)]

    def is_spared(self, row: Row) -> bool:
        """Whether `--only` or a template leaves this tensor out."""
        return not (self._is_chosen(row.first) and all(each.find(row.first) for each in self._templates))

    def reason_to_pass(self, row: Row) -> str | None:
        """Why this tensor, as one of many, is skipped, if it is."""
        if self._is_coordinate(row.first):
            return COORDINATES
        if not self._is_chosen(row.first):
            return NOT_CHOSEN
        for template in self._templates:
            if template.find(row.first) is None:
                return f"have no match for {template.text}"
        if row.first.tensor.is_null:
            return NO_NUMBERS
        variable = self.work.open(row.first)
        self._opened = row.first, variable
        with concerning(variable.label):
            variable.origin.require_named_type()
        if not is_number(variable.stored.dtype):
            return NO_NUMBERS
        if self.named_axes and not any(
            isinstance(a, int) or a in variable.dims for a in self.computation.axes
        ):
            for name in set(self.named_axes).intersection(variable.origin.stored_names):
                raise TensorError(
                    f"{variable.label} has lost the axis {name}, of which one position is selected",
                    "Select a range of it, or work along another axis.",
                )
            return f"have no axis {' or '.join(self.named_axes)}"
        is_real = is_inexact(variable.stored.dtype) or variable.encoding.affine
        return "are not floats" if self.computation.keep_dtypes and not is_real else None

    def _conversion_for(self, result: Variable, leading: Variable) -> Conversion:
        if not self.computation.keep_dtypes:
            return self.conversion if self.is_single else self.conversion.among_many(result)
        dtype = leading.values.dtype
        is_rounded = is_inexact(dtype) and is_inexact(result.stored.dtype)
        # A magnitude of complex values is no complex value.
        is_rounded = is_rounded and is_complex(dtype) == is_complex(result.stored.dtype)
        return self.conversion._replace(dtype=dtype) if is_rounded else Conversion()

    def result(self, row: Row) -> tuple[Variable, Conversion]:
        """The result of a row, and the conversion to apply before it is written or shown."""
        sides = dict(zip(self._places, row.present, strict=True)) | self._lone
        known, opened = self._opened or (None, None)
        inputs = [
            opened if opened and sides[at] is known else self.work.open(sides[at]) for at in sorted(sides)
        ]
        leading = inputs[self._places[0]]
        for template in self._templates:
            found = template.find(row.first)
            assert found is not None
            inputs.insert(template.number, self.work.open(found))
        with self.naming(row):
            inputs = self.computation.prepare(inputs)
            if len(inputs) > 1:
                inputs = inputs if leading.origin.description.stored else in_one_time_unit(inputs)
                if self.computation.across and not self.computation.by_position:
                    require_same_units(inputs)
                inputs = inputs if self.computation.by_position else align(self.work.engine, inputs)
            result = self.computation.operation(inputs).replace(origin=leading.origin)
            return result, self._conversion_for(result, leading)

    @contextmanager
    def naming(self, row: Row) -> Iterator[None]:
        """Make errors name the row's tensor and, among many tensors, say how to leave it out."""
        try:
            with concerning(row.first.node.address):
                yield
        except TensorError as error:
            if self.is_single:
                raise
            # The further lines of a hint are a quotation or a list, and stay last.
            hint, newline, lines = error.hint.partition("\n")
            way = "leave the tensor out with --exclude"
            if self.computation.further:
                way = "choose the tensors to compute with --only"
            hint = f"{hint.removesuffix('.')}. Or {way}." if hint else f"{way[0].upper()}{way[1:]}."
            raise TensorError(error.cause, hint + newline + lines) from error


def note_passed(passed: dict[str, list[str]], fate: str) -> None:
    """Note which tensors were skipped. `passed` has their names for each reason."""
    for reason, names in passed.items():
        if reason in (COORDINATES, NOT_CHOSEN):
            continue
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        note(f"tensors that {reason} are {fate}: {listed}")
