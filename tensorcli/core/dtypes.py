"""Element types: their names, their kinds, and what may be computed on."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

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
ML_DTYPES_FLOATS = (
    "bfloat16",
    *(f"float8_{form}" for form in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz", "e8m0fnu")),
    *("float8_e3m4", "float8_e4m3"),
)
# People write float8_e4m3 to mean float8_e4m3fn. So the type that ml_dtypes calls float8_e4m3 has this name
# here.
_IEEE_E4M3 = "float8_e4m3_ieee"
EXTENSION_FLOATS = (*ML_DTYPES_FLOATS[:-1], _IEEE_E4M3)
INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOAT_NAMES = ("float16", "float32", "float64", *EXTENSION_FLOATS)
NUMBER_NAMES = ("bool", *INTEGER_NAMES, *FLOAT_NAMES, "complex64", "complex128")


class PackedType(NamedTuple):
    bits: int
    reads_as: DType


# Types narrower than a byte, by ml_dtypes' names. They are only read, as a type that holds all their values.
PACKED_TYPES = {
    **{f"int{bits}": PackedType(bits, np.dtype(np.int8)) for bits in (2, 4)},
    **{f"uint{bits}": PackedType(bits, np.dtype(np.uint8)) for bits in (2, 4)},
    "float4_e2m1fn": PackedType(4, FLOAT32),
    "float6_e2m3fn": PackedType(6, FLOAT32),
    "float6_e3m2fn": PackedType(6, FLOAT32),
}
RAW_NAMES = (*NUMBER_NAMES, *PACKED_TYPES)

_C_NAMES = {
    **{f"{name}_t": name for name in (*INTEGER_NAMES, *PACKED_TYPES, *FLOAT_NAMES[:4])},
    **{f"_float{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **dict.fromkeys(("__fp16", "__half"), "float16"),
    **dict.fromkeys(("__bf16", "__nv_bfloat16"), "bfloat16"),
    **dict.fromkeys(("unsigned", "unsigned int"), "uint32"),
    "_bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float complex": "complex64",
    "double complex": "complex128",
}
# Elsewhere these have NumPy's meaning, but raw bytes are as likely to come from C.
_IN_C = {"float": "float32", "int": "int32", "long": "int32 on Windows and 32-bit processors"}
ALIASES = {
    **_C_NAMES,
    **{name.removeprefix("float8_"): name for name in EXTENSION_FLOATS[1:]},
    **dict.fromkeys(("e8m0", "ue8m0"), "float8_e8m0fnu"),
    **dict.fromkeys(("fp4", "e2m1", "e2m1fn"), "float4_e2m1fn"),
    "half": "float16",
    "single": "float32",
    "float": "float64",
    "double": "float64",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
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
    # No type has so few bits, so these numbers must count bytes, as in NumPy.
    **{code: np.dtype(code).name for code in ("i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4")},
}
_AMBIGUOUS = {"i8": ("int8", "int64"), "u8": ("uint8", "uint64"), "f8": ("float8_e4m3fn", "float64")}


def named(name: str) -> DType:
    """The type with this exact name from NUMBER_NAMES, ML_DTYPES_FLOATS or PACKED_TYPES."""
    if name in EXTENSION_FLOATS or name in ML_DTYPES_FLOATS or name in PACKED_TYPES:
        import ml_dtypes

        extension: DType = np.dtype(getattr(ml_dtypes, name.removesuffix("_ieee")))
        return extension
    return np.dtype(name)


def _bare(text: str) -> str:
    return re.sub(
        r"^((np|numpy|torch|jnp|ml_dtypes)\.|std::)", "", " ".join(text.lower().replace("-", "_").split())
    )


def parse_dtype(text: str, among: tuple[str, ...] = NUMBER_NAMES) -> DType:
    word = _bare(text)
    if word in _AMBIGUOUS:
        bits, size = _AMBIGUOUS[word]
        raise TensorError(f"'{text}' could mean {bits} (8 bits) or {size} (8 bytes)", "Write one of those.")
    if word in _IN_C and among is RAW_NAMES:
        raise TensorError(
            f"'{text}' is {ALIASES[word]} in NumPy, but in C {_IN_C[word]}", "Write the one you mean."
        )
    if word == "char":
        raise TensorError("'char' is signed on some processors and not on others", "Write int8 or uint8.")
    if re.fullmatch(r"[<>=|](b1|[iu][1248]|f[248]|c8|c16)", word):
        return np.dtype(word)
    if word == "float8_e4m3":
        if text.strip().startswith(("ml_dtypes.", "jnp.")):
            return named(word)
        raise TensorError(
            f"'{text}' is the name of two types",
            f"Write float8_e4m3fn for the one of PyTorch and safetensors, or {_IEEE_E4M3} for ml_dtypes'.",
        )
    word = re.sub(r"^(f8|fp8|float8)_?(?=e[3458])", "", word)
    name = ALIASES.get(word, word)
    if name in among:
        return named(name)
    if name in PACKED_TYPES:
        raise TensorError(
            f"{name} is packed, and can only be read, from raw bytes with --raw-dtype",
            f"Use {PACKED_TYPES[name].reads_as}, which holds its values.",
        )
    raise TensorError(f"'{text}' is not a dtype", f"Use one of: {', '.join(among)}.")


def is_extension_float(dtype: DType) -> bool:
    return dtype.type.__name__ in ML_DTYPES_FLOATS


def float_as_record(dtype: DType) -> DType:
    """A record type that wraps an 8-bit float, for formats that lack it. The field's name gives the type."""
    return np.dtype([(dtype_name(dtype), np.uint8)])


def float_in_record(dtype: DType) -> DType | None:
    """The 8-bit float that this record type wraps, if it came from `float_as_record`."""
    name, *others = dtype.names or ("",)
    is_float8 = name.startswith("float8_") and name in EXTENSION_FLOATS and not others
    return named(name) if is_float8 and dtype == float_as_record(named(name)) else None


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


@lru_cache(256)
def dtype_name(dtype: DType) -> str:
    """NumPy's or ml_dtypes' name, without the byte order; a record lists its fields."""
    if dtype.names is not None:
        return "{" + ", ".join(f"{field}: {dtype_name(dtype[field])}" for field in dtype.names) + "}"
    if dtype.subdtype is not None:
        return f"{dtype_name(dtype.base)}{list(dtype.shape)}"
    if dtype.kind in "SU" or (is_opaque(dtype) and dtype.name not in PACKED_TYPES):
        return dtype.str[1:]
    return _IEEE_E4M3 if dtype.name == "float8_e4m3" else dtype.name


def dtype_text(dtype: DType) -> str:
    """What `parse_dtype` reads back as this type."""
    return dtype_name(dtype) if dtype.isnative else dtype.str


def unstated_type(dtype: DType, which_input: str = "") -> TensorError:
    """The error for opaque bytes that may be narrow floats. `which_input` is the option's `N=`, if needed."""
    choices = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn, float8_e5m2 or another 8-bit float"
    return TensorError(
        f"the file does not say what its {dtype_name(dtype)} elements are",
        f"Add --view {which_input}{choices}.",
    )


def require_number(dtype: DType, job: str, *, ordered: bool = False) -> None:
    """Refuse a type that `job` cannot compute on, naming the option that would help."""
    name = dtype_name(dtype)
    if dtype.names:
        raise TensorError(f"{job} needs numbers, not records {name}", "Pick a field with --field NAME.")
    if may_be_narrow_float(dtype):
        raise unstated_type(dtype)
    if not is_number(dtype):
        raise TensorError(f"{job} needs numbers, not {name}", "It can be printed, copied and compared.")
    if ordered and is_complex(dtype):
        raise TensorError(
            f"{job} needs an order, which {name} values lack",
            "Take magnitudes first, with: transform --expr 'abs(x)'",
        )
