"""Running a parser over its text, to the type that holds all of its values."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorcli.core.disk import Scratch
from tensorcli.core.dtypes import COMPLEX128, FLOAT64, INT64, UINT64, DType, is_complex
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Source
from tensorcli.formats.text.batches import Batch
from tensorcli.formats.text.labels import Texts, TextStore
from tensorcli.formats.text.store import ValueStore


class Parsed(NamedTuple):
    values: Source
    labels: list[Texts]
    # Whether all are hexadecimal integers, which may be the bits of another type.
    are_hexadecimal: bool
    # A number that float64, if that is the type, does not hold.
    spoilt: str | None


def _wider_type(dtype: DType, batch: Batch) -> DType:
    if is_complex(batch.values.dtype):
        return COMPLEX128
    fits_unsigned = dtype == INT64 and batch.is_integer and batch.converted(UINT64) is not None
    return UINT64 if fits_unsigned else FLOAT64


class ParsableText(NamedTuple):
    """Text that can be parsed any number of times. Its shape is known once it has been."""

    batches: Callable[[], Iterator[Batch]]
    shape: Callable[[], Shape]
    scratch: Scratch | None

    def parsed(self, dtype: DType = INT64, has_missing: bool = False) -> Parsed:
        """Parse the text. It restarts if a value does not fit `dtype`, or at the first gap after a NaN."""
        store, labels = ValueStore(dtype, self.scratch), list[TextStore]()
        spoilt, has_nan, has_hexadecimal, has_decimal = None, False, False, False
        for batch in self.batches():
            if batch.missing is not None and not has_missing:
                if has_nan:
                    return self.parsed(dtype, True)
                has_missing = True
            batch = batch.with_signed_nans() if has_missing else batch
            converted = batch.converted(dtype) if batch.is_integer or dtype.kind in "fc" else None
            if converted is None:
                return self.parsed(_wider_type(dtype, batch), has_missing)
            store.append(converted)
            labels = labels or [TextStore(self.scratch) for _ in batch.labels]
            for column, cells in zip(labels, batch.labels, strict=True):
                column.append(cells)
            has_nan = has_nan or batch.has_nan
            has_hexadecimal |= batch.is_hexadecimal
            has_decimal = has_decimal or (not batch.is_hexadecimal and bool(batch.values.any()))
            if dtype == FLOAT64:
                spoilt = spoilt or batch.inexact_in_float64()
        source = store.source(self.shape())
        source.has_missing = has_missing and dtype == FLOAT64
        return Parsed(source, [each.source() for each in labels], has_hexadecimal and not has_decimal, spoilt)

    def converted(self, dtype: DType, like: Parsed) -> Source | None:
        """Each value rounded once to `dtype`, or taken as its bits. None if one does not fit."""
        store, has_missing = ValueStore(dtype, self.scratch), like.values.has_missing
        for batch in self.batches():
            batch = batch.with_signed_nans() if has_missing else batch
            if (values := batch.as_bits(dtype) if like.are_hexadecimal else batch.converted(dtype)) is None:
                return None
            store.append(values)
        source = store.source(self.shape())
        source.has_missing = has_missing and dtype.kind != "c" and dtype.itemsize > 1
        return source

    def column(self, at: int, count: int) -> "ParsableText":
        return ParsableText(
            lambda: (Batch.of(batch.words[at::count]) for batch in self.batches()),
            lambda: self.shape()[:1],
            self.scratch,
        )
