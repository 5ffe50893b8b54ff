"""Pairing by their names the tensors that their values cannot tell apart, such as biases of zeros."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from tensorcli.core.address import natural_key

# Beyond so many possible pairs, names are taken in their order, so that the time stays linear.
_MOST_WEIGHED = 4096


def module_of(name: str) -> str:
    return name[: max(0, name.rfind("."), name.rfind("/"))]


def _numbers(name: str) -> Hashable:
    return tuple(re.findall("[0-9]+", name))


def _letter_pairs(name: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(f"^{name.lower()}$"))


def _likeliest_first(left: Mapping[int, str], right: Mapping[int, str]) -> Iterator[tuple[int, int]]:
    if not 1 < len(left) * len(right) <= _MOST_WEIGHED:
        ordered = [sorted(side, key=lambda at: natural_key(side[at])) for side in (left, right)]
        return zip(*ordered, strict=False)
    ours, theirs = ({at: _letter_pairs(name) for at, name in side.items()} for side in (left, right))
    shares = {(i, j): len(a & b) / len(a | b) for i, a in ours.items() for j, b in theirs.items()}
    return iter(sorted(shares, key=shares.__getitem__, reverse=True))


def pair_alike(
    left: Sequence[str], right: Sequence[str], modules: Mapping[str, str], take: Callable[[int, int], bool]
) -> None:
    """Offers pairs of positions to `take`, which says whether it took them, the likeliest first.

    `modules` has, for a module on the left, that on the right which its other tensors went to.
    """
    keys: list[tuple[Callable[[str], Hashable], Callable[[str], Hashable]]] = [
        (lambda name: modules.get(module_of(name)), module_of),
        (_numbers, _numbers),
        (bool, bool),
    ]
    free = dict(enumerate(left)), dict(enumerate(right))
    for key_pair in keys:
        buckets: dict[Hashable, tuple[dict[int, str], dict[int, str]]] = defaultdict(lambda: ({}, {}))
        for side, key in enumerate(key_pair):
            for at, name in free[side].items():
                buckets[key(name)][side][at] = name
        for bucket in filter(all, buckets.values()):
            for i, j in _likeliest_first(*bucket):
                if i in free[0] and j in free[1] and take(i, j):
                    del free[0][i], free[1][j]
