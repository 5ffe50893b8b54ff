"""Runs every compiled kernel on every type and tail length. As a program, it prints a digest."""

import hashlib
import sys
from unittest import mock

import numpy as np

from tensorcli.core.backend import HOST
from tensorcli.core.compiled import library
from tensorcli.core.dtypes import FLOAT_NAMES, INTEGER_NAMES, is_float, named
from tensorcli.core.regions import whole
from tensorcli.kernels.check_rules import Bounds
from tensorcli.kernels.deferred_arithmetic import ACTIONS, Chain
from tensorcli.kernels.differences import Differences
from tensorcli.kernels.histogram import CountsBelow
from tensorcli.kernels.primitives import column_sums, compiled_sums
from tensorcli.kernels.radix_select import Buckets, DigitCounts, LeadingCounts, Members
from tensorcli.kernels.sort_keys import Order
from tensorcli.kernels.statistics import Statistics
from tensorcli.kernels.tolerance import QuickCheck, Tolerance

NAMES = ("bool", *INTEGER_NAMES, *FLOAT_NAMES)
# As TILE in lanes.h. The lengths give every tail of the 16 lanes, both alone and after a whole tile.
TILE = 1024
LENGTHS = (*range(1, 18), *range(TILE - 1, TILE + 17), 3 * TILE + 77)
TOLERANCES = (
    Tolerance(),
    Tolerance(0.1, 0.01, equal_nan=False),
    Tolerance(ulp=3),
    Tolerance(max_rel_l2=1, judges_values=False),
)
EDGES = (np.array([0.5]), np.linspace(-3, 3, 13), np.geomspace(0.1, 9, 70), np.linspace(-9, 9, 300))


def awkward(random, dtype, length):
    """Ordinary values. Two times in three, some become zeros, subnormals, extremes, infinities and NaNs."""
    with np.errstate(all="ignore"):
        values = random.normal(3, 4, length).astype(dtype)
    if dtype.kind == "b" or not random.integers(3):
        return values
    bits = values.view(f"u{dtype.itemsize}")
    top = 1 << 8 * dtype.itemsize - 1
    patterns = [0, 1, 2, top - 1]
    if is_float(dtype):
        overflow = library.element_type(dtype).overflow_bits
        patterns += [overflow - 1, overflow]
    patterns = np.array(patterns + [pattern | top for pattern in patterns], bits.dtype)
    places = random.random(length) < random.choice([0.002, 0.3, 1])
    bits[places] = random.choice(random.choice(patterns, 3), places.sum())
    return values


def results_of_one(values):
    dtype, order = values.dtype, Order(values.dtype)
    shift = 8 * dtype.itemsize - 4
    buckets = Buckets(tuple(np.unique(order.keys_and_nans(HOST, values[:3])[0] >> shift).tolist()), shift)
    reducers = [Statistics(dtype), Bounds(dtype, is_float(dtype), 0, 5), LeadingCounts(order, 4)]
    reducers += [DigitCounts(order, buckets, 3), Members(order, buckets)]
    for reducer in (*reducers, *(CountsBelow(dtype, edges) for edges in EDGES)):
        yield reducer.lift(HOST, (range(values.size),), values)


def results_of_two(random, actual, expected):
    dtypes, region = (actual.dtype, expected.dtype), (range(actual.size),)
    for tolerance in TOLERANCES:
        yield Differences(*dtypes, tolerance, random.choice([None, None, 0.25])).lift(
            HOST, region, actual, expected
        )
        shape = (rows := 3 if actual.size % 3 == 0 else 1, actual.size // rows)
        by_rows = Differences(*dtypes, tolerance, shape=shape).lift(HOST, whole(shape), actual, expected)
        yield by_rows.rows.figures()
        if all(map(is_float, dtypes)):
            yield QuickCheck(*dtypes, tolerance).lift(HOST, region, actual, expected)
    if is_float(expected.dtype):
        for saturates in (False, True):
            yield [part.tobytes() for part in HOST.convert(actual, *dtypes, saturates)]


def results_of_rows(random, length, target):
    """Which of two NaNs an operation gives is the compiler's choice, so they all count as one."""
    rows = awkward(random, np.dtype("f4"), 3 * length).reshape(3, length)
    chain = Chain(rows)
    for action in ACTIONS:
        chain = chain.then(action, random.normal(size=[(3, 1), (length,)][random.integers(2)]))
    values, is_beyond = chain.computed(target)
    arrays = (values.astype("f8"), *compiled_sums(rows), *compiled_sums(rows, rows[:, 0]))
    yield column_sums(rows)
    yield [is_beyond, *(np.where(np.isnan(each), np.nan, each) for each in arrays)]


def digest(path):
    random, found = np.random.default_rng(0), hashlib.sha256()
    exact = [dtype for dtype in map(named, NAMES) if library.fits_double(dtype)]
    with (
        mock.patch.object(library, "library", lambda loaded=library.load(path): loaded),  # noqa: B008
        np.errstate(all="ignore"),
    ):
        for dtype in map(named, NAMES):
            for length in LENGTHS:
                values = awkward(random, dtype, length)
                results = list(results_of_one(values))
                if dtype in exact:
                    other = awkward(
                        random, dtype if length % 2 else exact[random.integers(len(exact))], length
                    )
                    results += results_of_two(random, values, values.copy() if length % 5 == 0 else other)
                if dtype in exact and is_float(dtype):
                    results += results_of_rows(random, length, dtype)
                for result in results:
                    parts = result if isinstance(result, list) else [result]
                    found.update(
                        repr(
                            [each.tobytes() if hasattr(each, "tobytes") else each for each in parts]
                        ).encode()
                    )
    return found.hexdigest()


if __name__ == "__main__":
    print(digest(sys.argv[1] if sys.argv[1:] else library.library()._name))
