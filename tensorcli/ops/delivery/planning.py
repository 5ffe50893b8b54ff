"""Which inputs of a computation go together, and the result of each such row."""

from collections.abc import Sequence

from tensorcli.core.axes import named_among
from tensorcli.core.dtypes import is_complex, is_inexact, is_number, native
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.nodes import GroupNode
from tensorcli.core.notes import note
from tensorcli.ops.datasets.structure import coordinates_among, key_of
from tensorcli.ops.datasets.times import TimeUnits
from tensorcli.ops.delivery import Computation, Result
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.named_axes import require_axes
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.walk import Row, one_by_one, only_common, paired_by_name, require_paired
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion

COORDINATES, NO_NUMBERS = "are coordinates", "hold no numbers"


def _inputs_across(operands: Sequence[Operand], is_excluding: bool) -> list[Operand]:
    """Each file is an input. So is each tensor, if all that there is is one pattern for names."""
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


class Plan:
    """The rows of a computation. With one tensor in each input there is one row, whatever their names."""

    def __init__(self, work: Workspace, computation: Computation, conversion: Conversion) -> None:
        self.work, self.computation, self.conversion = work, computation, conversion
        operands = work.select_all(computation.addresses)
        operands = _inputs_across(operands, bool(work.reading.exclude)) if computation.across else operands
        for operand in operands:
            operand.require_tensors()
        # The files that no address names itself.
        self.files_by_pattern = [
            match.container.path for each in operands for match in each.matches if match.has_file_pattern
        ]
        tensors = [operand.tensors() for operand in operands]
        self.is_single = all(len(each) == 1 for each in tensors)
        self.named_axes = named_among(computation.axes)
        require_axes(operands, self.named_axes)
        self.is_by_name = bool(self.named_axes) or work.reading.has_cuts
        self._coordinates = {
            key for each in operands for match in each.matches for key in coordinates_among(match.nodes)
        }
        # By its place among the inputs: each lone tensor, which goes with every row.
        self._lone: dict[int, Selected] = {}
        for at, own in enumerate(tensors):
            # After an input of many tensors, a data set of one variable counts as that tensor.
            if any(len(each) > 1 for each in tensors[:at]):
                own = [each for each in own if not self._is_coordinate(each)]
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
        note(f"{operand.text} holds one tensor, which goes with each of the others")
        return True

    def _rows(self, operands: Sequence[Operand]) -> list[Row]:
        if len(operands) == 1:
            return one_by_one(operands[0].with_hard_links_followed())
        rows = paired_by_name(*operands)
        # An input need not have the coordinates of axes that it lacks.
        data = [row for row in rows if not self._is_coordinate(row.first)]
        data = only_common(data) if self.computation.only_common else data
        require_paired(
            operands, data, "Take only the shared names with --common, or make them agree with --rename."
        )
        names = {row.name for row in data if row.sides[0] or not isinstance(row.first.node, GroupNode)}
        return [row for row in rows if row.name in names or self._is_coordinate(row.first)]

    def open(self, row: Row) -> list[Input]:
        sides = dict(zip(self._places, row.present, strict=True)) | self._lone
        return [self.work.open(sides[at]) for at in sorted(sides)]

    def reason_to_pass(self, row: Row) -> str | None:
        """Why this one of many tensors is not computed on, if it is not."""
        if self._is_coordinate(row.first):
            self._note_unlike_coordinates(row)
            return COORDINATES
        if row.first.tensor.is_null:
            return NO_NUMBERS
        source = self.work.open(row.first)
        with concerning(source.address):
            source.require_named_type()
        if not is_number(source.buffer.dtype):
            return NO_NUMBERS
        if self.named_axes and not any(
            isinstance(a, int) or a in source.axis_names for a in self.computation.axes
        ):
            return f"have no axis {' or '.join(self.named_axes)}"
        return "are not floats" if self._keeps_as_it_is(source) else None

    def _note_unlike_coordinates(self, row: Row) -> None:
        first, *others = row.present
        for other in others:
            # Imported here to spare a computation on one input the start-up time of comparing.
            from tensorcli.ops.compare.tensors import DiffOptions, compare

            actual, expected = map(self.work.open, (other, first))
            # Each month's file may count the same days from its own first.
            is_alike = TimeUnits.of(actual.attrs()) == TimeUnits.of(expected.attrs())
            options = DiffOptions(any_dtype=True)
            if not (is_alike and compare(self.work.engine, row.name, actual, expected, options).ok):
                note(f"{other.node.address} differs from {first.node.address}; values are paired by position")
                return

    def _keeps_as_it_is(self, source: Input) -> bool:
        return self.computation.keep_dtypes and not (is_inexact(source.buffer.dtype) or source.encoding)

    def _conversion_for(self, result: Result, leading: Input) -> Conversion:
        if not self.computation.keep_dtypes:
            return (
                self.conversion
                if self.is_single
                else self.conversion.among_many(result.content.dtype, result.layout)
            )
        dtype = native(leading.buffer.dtype)
        is_rounded = is_inexact(dtype) and is_inexact(result.content.dtype)
        # A magnitude of complex values is no complex value.
        is_rounded = is_rounded and is_complex(dtype) == is_complex(result.content.dtype)
        return self.conversion._replace(dtype=dtype) if is_rounded else Conversion()

    def result(self, row: Row) -> tuple[Input, Result]:
        """The input that the row is named after, and the result in the type to deliver."""
        inputs = self.open(row)
        leading = inputs[self._places[0]]
        try:
            with concerning(leading.address):
                result = self.computation.operation(inputs)
                conversion = self._conversion_for(result, leading)
                content = (
                    result.in_type(conversion) if result.in_type and conversion.dtype else result.content
                )
                content, layout = conversion.apply(content, result.layout, stored=leading.description.stored)
        except TensorError as error:
            if self.is_single:
                raise
            hint = f"{error.hint.removesuffix('.')}. Or leave" if error.hint else "Leave"
            raise TensorError(error.cause, f"{hint} the tensor out with --exclude.") from error
        return leading, result._replace(content=content, layout=layout)


def note_passed(passed: dict[str, list[str]], fate: str) -> None:
    """`passed` has the names for each reason."""
    for reason, names in passed.items():
        if reason == COORDINATES:
            continue
        listed = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
        note(f"tensors that {reason} are {fate}: {listed}")
