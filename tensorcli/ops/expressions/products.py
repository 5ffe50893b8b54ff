"""`@`, `einsum` and `conv`. Each gives labels to the axes of its operands, and the rest is shared."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import View, broadcast, taken, transposed
from tensorcli.engines.base import Engine
from tensorcli.ops.execute.passes import Computed
from tensorcli.ops.execute.products import ConvolutionAxis, ConvolutionWindows, Labels, Product, product
from tensorcli.ops.execute.staging import Materialized
from tensorcli.ops.expressions.fusion import RowWise
from tensorcli.ops.expressions.rearranging import in_shape, require_sane_size
from tensorcli.ops.variables.align import Misaligned, align, shared_coordinates, true_names
from tensorcli.ops.variables.variable import Variable

# Days of work for any processor.
_MOST_MULTIPLICATIONS = 1 << 53


class _Factor(NamedTuple):
    variable: Variable
    labels: Labels

    def along(self, label: Hashable) -> int:
        return self.labels.index(label)


def _is_costly(tensor: Tensor) -> bool:
    """Whether it should be computed just once, since a product reads its operands many times over."""
    if isinstance(tensor, Product | RowWise):
        return True
    return (
        isinstance(tensor, View) and not isinstance(tensor, Computed) and any(map(_is_costly, tensor.bases))
    )


def _held_if_costly(tensor: Tensor) -> Tensor:
    return Materialized(tensor) if _is_costly(tensor) else tensor


def _lengths(factors: Sequence[_Factor]) -> dict[Hashable, int]:
    lengths: dict[Hashable, int] = {}
    for variable, labels in factors:
        for label, n in zip(labels, variable.shape, strict=True):
            if (known := lengths.get(label, 1)) == 1:
                lengths[label] = n
            elif n not in (1, known):
                shapes = " and ".join(str(each.variable.shape) for each in factors)
                raise TensorError(
                    f"the shapes {shapes} do not fit: an axis of length {known} meets one of {n}",
                    "Check the order of the operands and of their axes.",
                )
    return lengths


def _lined_up(engine: Engine, factors: list[_Factor], label: Hashable) -> None:
    """Where the axes of a label are named, put their coordinates in one order."""
    named = {
        at: name
        for at, each in enumerate(factors)
        if label in each.labels and (name := true_names(each.variable)[each.along(label)])
    }
    if len(names := list(dict.fromkeys(named.values()))) > 1:
        raise Misaligned(
            f"this pairs the axis {names[0]} with the axis {names[1]}",
            "Transpose an operand or, to pair the values by position, add --by-position.",
        )
    if len(named) < 2:
        return
    # `align` is shown this axis alone, as the last.
    views = []
    for at, name in named.items():
        variable, labels = factors[at]
        order = [*(axis for axis, each in enumerate(labels) if each != label), labels.index(label)]
        factors[at] = _Factor(variable.arranged(order), tuple(labels[axis] for axis in order))
        views.append(factors[at].variable.replace(dims=(*[None] * (len(order) - 1), name)))
    for at, view in zip(named, align(engine, views), strict=True):
        factors[at] = factors[at]._replace(variable=view.replace(dims=factors[at].variable.dims))


def _order(
    labels: Sequence[Labels], result: Labels, lengths: Mapping[Hashable, int]
) -> Sequence[Sequence[int]]:
    """Which two operands to multiply next, each time. Their product then goes to the end of the list."""
    if len(labels) <= 2:
        return [(0, 1)] * (len(labels) - 1)
    import opt_einsum

    letters = {label: opt_einsum.get_symbol(at) for at, label in enumerate(lengths)}
    *inputs, output = ("".join(letters[label] for label in each) for each in (*labels, result))
    sizes = {letters[label]: n for label, n in lengths.items()}
    return list(opt_einsum.paths.auto([frozenset(each) for each in inputs], frozenset(output), sizes))


class Products(NamedTuple):
    engine: Engine
    by_position: bool
    # The type of a product of integers.
    integers: DType
    # The number of values in the largest input.
    largest: int

    def _product(self, sides: Sequence[tuple[Tensor, Labels]], result: Labels) -> Tensor:
        tensors, labels = zip(*sides, strict=True)
        lengths = {label: n for tensor, own in sides for label, n in zip(own, tensor.shape, strict=True)}
        require_sane_size(tuple(lengths[label] for label in result), self.largest)
        if (count := math.prod(lengths.values())) > _MOST_MULTIPLICATIONS:
            raise TensorError(f"this would take {count:.2e} multiplications", "Check the shapes.")
        return product(self.engine, list(map(_held_if_costly, tensors)), [*labels, result], self.integers)

    def _summed(self, tensor: Tensor, labels: Labels, kept: Labels) -> tuple[Tensor, Labels]:
        """Sum over the axes that no other operand has, by multiplying with ones."""
        if not (gone := tuple(label for label in labels if label not in kept)):
            return tensor, labels
        ones = broadcast(InMemory(np.array(True)), tuple(tensor.shape[labels.index(each)] for each in gone))
        left = tuple(label for label in kept if label in labels)
        return self._product([(tensor, labels), (ones, gone)], left), left

    def _contracted(self, sides: list[tuple[Tensor, Labels]], result: Labels) -> Tensor:
        counts = Counter(label for labels in (result, *(labels for _, labels in sides)) for label in labels)
        shared = tuple(label for label, count in counts.items() if count > 1)
        sides = [self._summed(*side, shared) for side in sides]
        lengths = {label: n for tensor, own in sides for label, n in zip(own, tensor.shape, strict=True)}
        for places in _order([labels for _, labels in sides], result, lengths):
            pair = [sides[at] for at in sorted(places)]
            sides = [side for at, side in enumerate(sides) if at not in places]
            needed = dict.fromkeys((*result, *(label for _, labels in sides for label in labels)))
            kept = tuple(label for label in needed if any(label in labels for _, labels in pair))
            sides.append((self._product(pair, kept), kept))
        [(tensor, labels)] = sides
        return transposed(tensor, [labels.index(label) for label in result])

    def _diagonal(self, factor: _Factor) -> _Factor:
        """Take the diagonal of axes that have the same label, so that each label has one axis."""
        variable, labels = factor
        for label in (label for label, count in Counter(labels).items() for _ in range(count - 1)):
            both = [axis for axis, each in enumerate(labels) if each == label][:2]
            others = [axis for axis in range(len(labels)) if axis not in both]
            square = transposed(variable.values, others + both)
            if (n := square.shape[-1]) != square.shape[-2]:
                raise TensorError(f"the axes '{label}' of {variable.shape} have unequal lengths")
            flat = in_shape(self.engine, square, (*square.shape[:-2], n * n))
            dims = (*(variable.dims[axis] for axis in others), None)
            variable = variable.derived(
                taken(flat, len(others), range(0, n * n, n + 1)), variable.label, dims
            )
            labels = (*(labels[axis] for axis in others), label)
        return _Factor(variable, labels)

    def _of_factors(self, factors: Sequence[_Factor], result: Labels) -> Variable:
        factors = [self._diagonal(each) for each in factors]
        lengths = _lengths(factors)
        for at, (variable, labels) in enumerate(factors):
            # An axis that would be repeated is left out.
            values, own = (
                variable.values,
                [a for a, n in enumerate(variable.shape) if n == lengths[labels[a]]],
            )
            for axis in reversed([axis for axis in range(len(labels)) if axis not in own]):
                values = taken(values, axis, 0)
            gone = frozenset(dim for axis, dim in enumerate(variable.dims) if dim and axis not in own)
            variable = variable.derived(
                values, variable.label, tuple(variable.dims[a] for a in own), along=gone
            )
            factors[at] = _Factor(variable, tuple(labels[axis] for axis in own))
        for label in () if self.by_position else lengths:
            _lined_up(self.engine, factors, label)
        values = self._contracted([(variable.values, labels) for variable, labels in factors], result)
        names = [
            next(filter(None, (f.variable.dims[f.along(each)] for f in factors if each in f.labels)), None)
            for each in result
        ]
        # A name that two axes would have could pair with neither.
        dims = tuple(name if names.count(name) == 1 else None for name in names)
        left = []
        for variable, labels in factors:
            stays = {dims[result.index(each)] for each in labels if each in result}
            left.append(variable.replace(coordinates=variable.coordinates_off({*variable.dims} - stays)))
        first = left[0].derived(values, left[0].label, dims)
        return first.replace(coordinates=shared_coordinates(left, dims, values.shape))

    def matmul(self, left: Variable, right: Variable) -> Variable:
        shapes = f"the shapes {left.shape} and {right.shape}"
        if not left.shape or not right.shape:
            raise TensorError(f"{shapes} do not fit @, which needs an axis on each side", "Use * to scale.")
        if (ours := left.shape[-1]) != (theirs := right.shape[-2:][0]):
            raise TensorError(
                f"{shapes} do not fit @: the left has {ours} columns, and the right {theirs} rows",
                "Swap the operands, or transpose one with .T.",
            )
        # The leading axes are counted from the right, as they broadcast.
        batches = [tuple(range(2 - len(each.shape), 0)) for each in (left, right)]
        rows, columns = ("row",) if len(left.shape) > 1 else (), ("column",) if len(right.shape) > 1 else ()
        factors = [_Factor(left, (*batches[0], *rows, "sum")), _Factor(right, (*batches[1], "sum", *columns))]
        return self._of_factors(factors, (*max(batches, key=len), *rows, *columns))

    def einsum(self, subscripts: str, operands: Sequence[Variable]) -> Variable:
        from opt_einsum.parser import parse_einsum_input

        shapes = [each.shape for each in operands]
        cause = f"the subscripts '{subscripts}' do not fit {' and '.join(map(str, shapes))}"
        hint = "Give a letter for each axis of each operand, and in the result each letter at most once."
        try:
            inputs, result, _ = parse_einsum_input([subscripts, *shapes], shapes=True)
        except (ValueError, IndexError) as error:
            raise TensorError(cause, hint) from error
        labels = [tuple(each) for each in inputs.split(",")]
        is_valid = all(letter.isalpha() for letter in inputs.replace(",", "")) and len({*result}) == len(
            result
        )
        if not is_valid or list(map(len, labels)) != list(map(len, shapes)):
            raise TensorError(cause, hint)
        return self._of_factors(list(map(_Factor, operands, labels)), tuple(result))

    def conv(self, image: Variable, kernel: Variable, options: Mapping[str, Any]) -> Variable:
        """A convolution, as a product of the kernel with the image's windows.

        Those are made a block at a time.
        """
        slides, groups = _slides(image.shape, kernel.shape, options), options["groups"]
        *batch, channels = image.shape[: -len(slides)]
        x, w = _held_if_costly(image.values), kernel.values
        group: Labels = ()
        if groups > 1:
            group = ("group",)
            x = in_shape(self.engine, x, (*batch, groups, channels // groups, *x.shape[-len(slides) :]))
            w = in_shape(self.engine, w, (groups, w.shape[0] // groups, *w.shape[1:]))
        places, taps = ([(kind, axis) for axis in range(len(slides))] for kind in ("place", "tap"))
        samples = ("sample",) if batch else ()
        windows = (
            *samples,
            *group,
            "in",
            *(each for pair in zip(places, taps, strict=True) for each in pair),
        )
        sides = [(w, (*group, "out", "in", *taps)), (ConvolutionWindows(x, slides), windows)]
        check_rank(len(windows))
        values = self._product(sides, (*samples, *group, "out", *places))
        values = in_shape(self.engine, values, (*batch, kernel.shape[0], *values.shape[-len(slides) :]))
        return image.derived(values, image.label, along=frozenset(filter(None, image.dims)))


def _for_each_axis(options: Mapping[str, Any], key: str, count: int, least: int) -> Shape:
    given = options[key]
    values = given if isinstance(given, tuple) else (given,)
    if len(values) not in (1, count) or not all(isinstance(n, int) and least <= n < 1 << 31 for n in values):
        words = ', "same" or "valid"' if key == "padding" else ""
        raise TensorError(
            f"the {key} cannot be {given!r}", f"Give a number from {least}, one for each spatial axis{words}."
        )
    return values * (count // len(values))


def _slides(image: Shape, kernel: Shape, options: Mapping[str, Any]) -> list[ConvolutionAxis]:
    count, groups = len(kernel) - 2, options["groups"]
    cause = f"conv of {image} with {kernel}"
    hint = "It takes (N, C, ...) or (C, ...), and (out, C / groups, ...), with one to three spatial axes."
    if not 1 <= count <= 3 or len(image) - count not in (1, 2) or 0 in kernel:
        raise TensorError(f"{cause} has the wrong axes", hint)
    if groups < 1 or image[-count - 1] != kernel[1] * groups or kernel[0] % groups:
        raise TensorError(f"the channels in {cause} do not fit groups={groups}", hint)
    strides, dilations = (_for_each_axis(options, key, count, 1) for key in ("stride", "dilation"))
    if options["padding"] == "same":
        if max(strides) > 1:
            raise TensorError('padding="same" needs the stride 1', "Give the padding as a number.")
        totals = [dilation * (size - 1) for dilation, size in zip(dilations, kernel[2:], strict=True)]
    elif options["padding"] == "valid":
        totals = [0] * count
    else:
        totals = [2 * n for n in _for_each_axis(options, "padding", count, 0)]
    slides = list(
        map(ConvolutionAxis, kernel[2:], strides, dilations, ((n // 2, n - n // 2) for n in totals))
    )
    if any(slide.count(n) < 1 for slide, n in zip(slides, image[-count:], strict=True)):
        raise TensorError(f"the kernel in {cause} is larger than the padded input", "Add padding.")
    return slides
