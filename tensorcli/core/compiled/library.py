"""Loading the library, and the structs and element types that its kernels take."""

import ctypes
import os
import re
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tensorcli.core.compiled import build
from tensorcli.core.dtypes import DType, is_float, is_long_double
from tensorcli.core.errors import TensorError
from tensorcli.core.floats import float_format

# An instance of one of the structs of structs.h.
Struct = Any
HostArray = np.ndarray[Any, DType]

# For each kernel, the structs of its job and of its record.
KERNELS = {
    "convert": ("ConvertJob", "Tally"),
    "summarize": ("SummaryJob", "Summary"),
    "check": ("BoundsJob", "Bounds"),
    "screen": ("CompareJob", "Screening"),
    "compare": ("CompareJob", "Comparison"),
    "sum": ("SumJob", "Sums"),
    "sum_columns": ("ColumnJob", "Tally"),
    "chain": ("ChainJob", "Tally"),
    "bin": ("BinJob", "Tally"),
    "count_leading": ("KeyJob", "Tally"),
    "search_buckets": ("KeyJob", "Tally"),
}
_NUMBERS: dict[str, Any] = {"i64": ctypes.c_int64, "u64": ctypes.c_uint64, "double": ctypes.c_double}


@cache
def _definitions() -> str:
    return re.sub(r"(?s)/\*.*?\*/", "", build.read_part("structs"))


@cache
def struct(name: str) -> Any:
    """The ctypes class of a struct, read from its definition so that the two cannot disagree."""
    body = _definitions().partition(f"}} {name};")[0].rpartition("{")[2]
    fields = []
    for kind, *members in (line.replace(",", " ").split() for line in body.split(";")[:-1]):
        each = _NUMBERS.get(kind) or struct(kind)
        for member, _, length in (member.rstrip("]").partition("[") for member in members):
            fields.append((member, each * int(length) if length else each))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def fits_double(dtype: DType) -> bool:
    """Whether a double holds this type exactly. Only then can the compiled kernels take it."""
    return not is_long_double(dtype) if is_float(dtype) else dtype.kind in "biu" and dtype.itemsize < 8


@lru_cache(64)
def element_type(dtype: DType) -> Struct:
    codes = _definitions().partition("enum {")[2].partition("}")[0].lower().replace(",", " ").split()
    assert dtype.isnative
    code = codes.index(dtype.name.partition("_")[0])
    if not is_float(dtype):
        return struct("Type")(code, dtype.itemsize)
    form = float_format(dtype)
    bits = (form.mantissa_bits, form.bias, form.sign_bit, form.overflow_bits, form.nan_bits)
    sizes = (2.0**form.min_exponent, form.lowest, form.largest)
    return struct("Type")(code, dtype.itemsize, *bits, form.has_infinity, form.has_one_nan, *sizes)


def load(path: str) -> ctypes.CDLL:
    """Load a build of the library. Its functions run without the GIL."""
    if not os.path.exists(path):
        raise TensorError(
            "the compiled kernels are not built for this copy of tensorcli",
            f"Install it again, or in its clone run: {os.path.basename(sys.executable)} -m {build.__name__}",
        )
    loaded = ctypes.CDLL(path)
    for name in KERNELS:
        run, merge = getattr(loaded, name), getattr(loaded, f"{name}_merge")
        run.argtypes, run.restype = [ctypes.c_void_p] * 5 + [ctypes.c_int64] * 2, None
        merge.argtypes, merge.restype = [ctypes.c_void_p, ctypes.c_int64], None
    return loaded


@cache
def library() -> ctypes.CDLL:
    """The quickest build that this processor runs."""
    plainest = load(build.library_path(1))
    return load(build.library_path(plainest.x86_level())) if build.IS_X86 else plainest


def merged(kernel: str, records: HostArray) -> Struct:
    """Merge the records of one launch into one. This overwrites them."""
    if len(records) > 1:
        getattr(library(), f"{kernel}_merge")(records.ctypes.data, len(records))
    return record_type(kernel).from_buffer(records)


def record_type(kernel: str) -> Any:
    return struct(KERNELS[kernel][1])


def record_size(kernel: str) -> int:
    return ctypes.sizeof(record_type(kernel))


def run_rows(
    kernel: str, job: Struct, first: HostArray, second: HostArray | None, out: HostArray | None, rows: int
) -> HostArray:
    """Folds each of the equal rows of contiguous values on its own. Gives the bytes of a record for each."""
    records = np.empty((rows, record_size(kernel)), np.uint8)
    addresses = [None if array is None else array.ctypes.data for array in (first, second, out, records)]
    getattr(library(), kernel)(ctypes.addressof(job), *addresses, rows, first.size // rows)
    return records
