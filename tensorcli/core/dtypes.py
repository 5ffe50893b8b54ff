"""Element types: their names, their kinds, and what may be computed on."""

import re
from functools import cache
from typing import Any

import numpy as np

from tensorcli.core.errors import TensorError

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)

# The floats that NumPy lacks. ml_dtypes has them, and is imported only when one is asked for.
EXTENSION_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOAT_NAMES = ("float16", "float32", "float64", *EXTENSION_FLOATS)
NUMBER_NAMES = ("bool", *INTEGER_NAMES, *FLOAT_NAMES, "complex64", "complex128")

_ALIASES = {
    "half": "float16",
    "single": "float32",
    "float": "float64",
    "double": "float64",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e4m3fn": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "int": "int64",
    "long": "int64",
    "short": "int16",
    "boolean": "bool",
    "bool_": "bool",
    "complex": "complex128",
    "c64": "complex64",
    "c128": "complex128",
    "s8": "int8",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{short}{bits}": f"int{bits}" for short in ("i", "s") for bits in (16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (16, 32, 64)},
    # No type has so few bits, so these can only be NumPy's counts of bytes.
    **{code: np.dtype(code).name for code in ("i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4")},
}
_AMBIGUOUS = {"i8": ("int8", "int64"), "u8": ("uint8", "uint64"), "f8": ("float8_e4m3fn", "float64")}


def named(name: str) -> DType:
    """The type with this exact name from NUMBER_NAMES."""
    if name in EXTENSION_FLOATS:
        import ml_dtypes

        extension: DType = np.dtype(getattr(ml_dtypes, name))
        return extension
    return np.dtype(name)


def parse_dtype(text: str) -> DType:
    word = re.sub(r"^(np|numpy|torch|jnp|ml_dtypes)\.", "", text.strip().lower().replace("-", "_"))
    if word in _AMBIGUOUS:
        bits, size = _AMBIGUOUS[word]
        raise TensorError(f"'{text}' could mean {bits} (8 bits) or {size} (8 bytes)", "Write one of those.")
    if re.fullmatch(r"[<>=|](b1|[iu][1248]|f[248]|c8|c16)", word):
        return np.dtype(word)
    word = re.sub(r"^(f8|fp8|float8)_?(?=e[45])", "", word)
    name = _ALIASES.get(word, word)
    if name not in NUMBER_NAMES:
        raise TensorError(f"'{text}' is not a dtype", f"Use one of: {', '.join(NUMBER_NAMES)}.")
    return named(name)


def is_extension_float(dtype: DType) -> bool:
    return dtype.type.__name__ in EXTENSION_FLOATS


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_extension_float(dtype)


def is_narrow_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def is_number(dtype: DType) -> bool:
    return dtype.kind in "biu" or is_inexact(dtype)


def is_long_double(dtype: DType) -> bool:
    return is_inexact(dtype) and component(dtype).itemsize > 8


def is_opaque(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.names is None and not is_extension_float(dtype)


def may_be_narrow_float(dtype: DType) -> bool:
    return is_opaque(dtype) and dtype.itemsize <= 2


def component(dtype: DType) -> DType:
    """The float that a complex type is made of; any other type itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def native(dtype: DType) -> DType:
    """The type that blocks are held in: the machine's byte order."""
    # `isnative` overlooks the array fields of a record.
    return dtype if dtype.isnative and dtype.names is None else dtype.newbyteorder("=")


def bits_dtype(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def accumulator(dtype: DType) -> DType:
    """The type that sums and products of `dtype` are kept in."""
    if is_inexact(dtype):
        return COMPLEX128 if is_complex(dtype) else FLOAT64
    return UINT64 if dtype.kind == "u" else INT64


@cache
def dtype_name(dtype: DType) -> str:
    """NumPy's or ml_dtypes' name, without the byte order; a record lists its fields."""
    if dtype.names is not None:
        return "{" + ", ".join(f"{field}: {dtype_name(dtype[field])}" for field in dtype.names) + "}"
    if dtype.subdtype is not None:
        return f"{dtype_name(dtype.base)}{list(dtype.shape)}"
    if dtype.kind in "SU" or is_opaque(dtype):
        return dtype.str[1:]
    return dtype.name


def dtype_text(dtype: DType) -> str:
    """What `parse_dtype` reads back as this type."""
    return dtype_name(dtype) if dtype.isnative else dtype.str


def require_number(dtype: DType, job: str, *, ordered: bool = False) -> None:
    """Refuse a type that `job` cannot compute on, naming the option that would help."""
    name = dtype_name(dtype)
    if dtype.names:
        raise TensorError(f"{job} needs numbers, not records {name}", "Pick a field with --field NAME.")
    if may_be_narrow_float(dtype):
        choices = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn or --view float8_e5m2"
        raise TensorError(f"the file does not say what its {name} elements are", f"Add --view {choices}.")
    if not is_number(dtype):
        raise TensorError(f"{job} needs numbers, not {name}", "It can be printed, copied and compared.")
    if ordered and is_complex(dtype):
        raise TensorError(
            f"{job} needs an order, which {name} values lack",
            "Take magnitudes first, with: transform --expr 'abs(x)'",
        )
