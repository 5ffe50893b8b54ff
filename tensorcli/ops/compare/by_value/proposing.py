"""Proposing pairs from samples. A proposal proves nothing: it is then compared in full."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, is_float, is_long_double
from tensorcli.core.floats import float_format
from tensorcli.core.regions import Shape
from tensorcli.engines.base import Engine
from tensorcli.kernels.tolerance import Tolerance
from tensorcli.ops.compare.by_value.guesses import Guess, Unpaired, slicings, transposings
from tensorcli.ops.compare.by_value.samples import LENGTH, nearest, sample_all, signed_sums, some_values
from tensorcli.ops.compare.by_value.similar_names import module_of, pair_alike
from tensorcli.ops.compare.pairs import DiffOptions

# Samples of unrelated tensors seldom come nearer than this, relative to their size.
_FARTHEST = 0.7


class Proposal(NamedTuple):
    guess: Guess
    # What it seems to equal, on the other side.
    other: Unpaired

    @property
    def tensors(self) -> tuple[Unpaired, Unpaired]:
        """ACTUAL first."""
        return (self.other, self.guess.owner) if self.guess.owner.side else (self.guess.owner, self.other)

    @property
    def is_free(self) -> bool:
        return not self.other.taken and self.guess.owner.is_free(self.guess.cut)

    def take(self) -> None:
        self.guess.owner.taken.append(self.guess.cut)
        self.other.taken.append(None)

    def release(self) -> None:
        self.guess.owner.taken.remove(self.guess.cut)
        self.other.taken.clear()


def _allowed(tolerance: Tolerance, dtype: DType, step: float | None) -> tuple[float, float]:
    """The relative and the absolute error that a typical value may have."""
    if not tolerance.judges_values:
        return tolerance.allowed_share, 0.0
    ulp = tolerance.ulp or 0
    if step or not is_float(dtype):
        return tolerance.rtol, tolerance.atol + ulp * (step or 1)
    bits = 52 if is_long_double(dtype) else float_format(dtype).mantissa_bits
    return tolerance.rtol + ulp * 2.0**-bits, tolerance.atol


def _shape(tensor: Unpaired) -> Shape:
    return tensor.shape


def _size(tensor: Unpaired) -> int:
    return math.prod(tensor.shape)


def _form(tensor: Unpaired) -> Hashable:
    return tensor.shape, tensor.values.dtype


def _free(tensors: Iterable[Unpaired]) -> list[Unpaired]:
    return [tensor for tensor in tensors if not tensor.taken]


class Proposer:
    """With `reads_all`, every value counts in a sample, which tells apart tensors that are nearly alike."""

    def __init__(self, engine: Engine, options: DiffOptions, *, reads_all: bool = False) -> None:
        self.engine, self.options, self.reads_all = engine, options, reads_all
        self.proposals: list[Proposal] = []
        self._samples: dict[Hashable, bytes | None] = {}
        # For each side's modules, that of the other side to which a tensor of theirs went.
        self._modules: tuple[dict[str, str], ...] = ({}, {})

    def _sampled(self, guesses: Sequence[Guess]) -> list[bytes | None]:
        """Equal samples are equal bytes. None is for a tensor that cannot be read."""
        keys = [(guess.owner, guess.axes, guess.cut) for guess in guesses]
        if new := {key: guess for key, guess in zip(keys, guesses, strict=True) if key not in self._samples}:
            sampler = signed_sums if self.reads_all else some_values
            rows = sample_all(self.engine, sampler, [guess.values() for guess in new.values()])
            for key, row, is_unread in zip(new, rows, np.isnan(rows[:, 0]).tolist(), strict=True):
                self._samples[key] = None if is_unread else row.tobytes()
        return [self._samples[key] for key in keys]

    def _radii(self, samples: HostArray, actual: Iterable[Unpaired], size: int) -> HostArray:
        """How far from each sample that of a tensor may be which passes against it."""
        kinds = {
            (self.options.for_name(each.name).tolerance, each.values.dtype, each.variable.encoding.step)
            for each in actual
        }
        relative, absolute = map(max, zip(*(_allowed(*kind) for kind in kinds), strict=True))
        # A few values can have a much larger error than all do. Sums are only rounded.
        slack, rounding, count = (1.7, 1e-11, size) if self.reads_all else (3, 0, min(size, LENGTH))
        share = min(max(_FARTHEST, relative), slack * relative) + rounding
        return np.asarray(share * np.linalg.norm(samples, axis=1) + 1.7 * absolute * math.sqrt(count))

    def _take(self, guess: Guess, other: Unpaired) -> bool:
        if not (proposal := Proposal(guess, other)).is_free:
            return False
        proposal.take()
        self.proposals.append(proposal)
        return True

    def _take_alike(self, matches: Sequence[tuple[list[Guess], list[Unpaired]]]) -> None:
        """Each match has guesses with one sample, and tensors with one sample. The clear ones go first."""
        ties, before = [], len(self.proposals)
        for guesses, others in matches:
            if len(guesses) == len(others) == 1:
                self._take(guesses[0], others[0])
            else:
                ties.append((guesses, others))
        for guess, other in self.proposals[before:]:
            ours, theirs = module_of(guess.owner.name), module_of(other.name)
            self._modules[guess.owner.side][ours], self._modules[other.side][theirs] = theirs, ours
        for guesses, others in ties:
            self._take_tied(guesses, others)

    def _take_tied(self, guesses: list[Guess], others: list[Unpaired]) -> None:
        names = [guess.owner.name for guess in guesses], [other.name for other in others]
        modules = self._modules[guesses[0].owner.side]
        pair_alike(*names, modules, lambda i, j: self._take(guesses[i], others[j]))

    def _near(
        self, guesses: dict[bytes, list[Guess]], others: dict[bytes, list[Unpaired]]
    ) -> list[tuple[float, list[Guess], list[Unpaired]]]:
        """For each sample of what is still free, the nearest on the other side that might pass."""
        ours = {key: [one for one in some if one.owner.is_free(one.cut)] for key, some in guesses.items()}
        theirs = {key: _free(some) for key, some in others.items()}
        keys = [key for key in ours if ours[key]], [key for key in theirs if theirs[key]]
        if not all(keys):
            return []
        queries, targets = (np.frombuffer(b"".join(side)).reshape(-1, LENGTH) for side in keys)
        other = theirs[keys[1][0]][0]
        if other.side:
            actual = [guess.owner for some in ours.values() for guess in some]
        else:
            actual = [each for some in theirs.values() for each in some]
        radii = self._radii(queries, actual, _size(other))
        found = nearest(queries, targets, radii) if radii.any() else ()
        return [(distance, ours[keys[0][i]], theirs[keys[1][j]]) for distance, i, j in found]

    def _try(self, guesses: Iterable[Guess], others: list[Unpaired], key: Callable[..., Hashable]) -> None:
        """Pairs guesses with the tensors that have their key: first equal samples, and then near ones."""
        wanted = set(map(key, others))
        guesses = [guess for guess in guesses if guess.key in wanted]
        offered = {guess.key for guess in guesses}
        plain = [Guess(other, key(other)) for other in others if key(other) in offered]
        groups: dict[Hashable, tuple[dict[bytes, list[Guess]], dict[bytes, list[Unpaired]]]]
        groups = defaultdict(lambda: ({}, {}))
        for guess, sample in zip(guesses, self._sampled(guesses), strict=True):
            if sample:
                groups[guess.key][0].setdefault(sample, []).append(guess)
        for guess, sample in zip(plain, self._sampled(plain), strict=True):
            if sample:
                groups[guess.key][1].setdefault(sample, []).append(guess.owner)
        self._take_alike(
            [
                (ours[each], theirs[each])
                for ours, theirs in groups.values()
                for each in ours
                if each in theirs
            ]
        )
        is_exact = self.options.tolerance.is_exact and not (self.options.settings or self.reads_all)
        rest = [] if is_exact else list(groups.values())
        while near := [(group, found) for group in rest if (found := self._near(*group))]:
            matches = sorted((match for _, found in near for match in found), key=lambda match: match[0])
            self._take_alike([match[1:] for match in matches])
            rest = [group for group, _ in near]

    def propose_whole(self, sides: Sequence[list[Unpaired]]) -> None:
        """The simplest way first."""
        kinds = 0
        for key in (_form, _shape, _size):
            # A looser key is worth a try only if it brings more tensors together.
            if kinds != (kinds := len({key(each) for side in sides for each in side})):
                self._try((Guess(each, key(each)) for each in _free(sides[0])), _free(sides[1]), key)
        others = _free(sides[1])
        self._try(transposings(_free(sides[0]), dict.fromkeys(map(_shape, others))), others, _shape)
        # A matrix may be transposed and then split into heads.
        for ours, theirs in (sides, sides[::-1]):
            matrices = (Guess(each, _size(each), (1, 0)) for each in _free(ours) if len(each.shape) == 2)
            self._try(matrices, [each for each in _free(theirs) if len(each.shape) > 2], _size)

    def propose_slices(self, sides: Sequence[list[Unpaired]]) -> None:
        for ours, theirs in (sides, sides[::-1]):
            # An index that was given already would have to be combined with that of the slice.
            fused = [
                each
                for each in ours
                if None not in each.taken and not (each.selected.match.index_text or each.variable.unmove)
            ]
            while fused and (others := _free(theirs)):
                before = len(self.proposals)
                self._try(slicings(fused, dict.fromkeys(map(_shape, others))), others, _shape)
                grown = dict.fromkeys(proposal.guess.owner for proposal in self.proposals[before:])
                fused = [each for each in grown if each.gaps()]
