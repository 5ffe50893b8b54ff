"""Writing a `.h` file, which C99 and C++ compile to the very bits of each tensor."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.decimals import shortest_words
from tensorcli.core.dtypes import (
    DType,
    component,
    dtype_name,
    is_complex,
    is_inexact,
    is_long_double,
    is_narrow_float,
)
from tensorcli.core.notes import note
from tensorcli.core.regions import Shape
from tensorcli.core.separators import Separator, join_words
from tensorcli.core.sink import Slot, Spec, TensorSpec
from tensorcli.formats.base import tensor_specs
from tensorcli.formats.text.writer import TextSink

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    linux long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast std struct switch template this thread_local throw true try typedef typeid typename typeof
    union unix unsigned using virtual void volatile while xor xor_eq
"""
# Each is declared by <math.h> for several types: exp, expf, expl, expf32.
_MATHEMATICS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp10 exp2 expm1 fabs
    fadd fdim fdiv finite floor fma fmax fmin fmod fmul fpclassify frexp fsub gamma hypot ilogb isfinite isinf
    isnan isnormal j0 j1 jn ldexp lerp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan
    nearbyint nextafter nextdown nexttoward nextup pow remainder remquo rint round roundeven scalb scalbln
    scalbn signbit signgam significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
# Names that common headers declare, and that a tensor might have.
_LIBRARY = """
    abort abs assert calloc clock div errno exit free index labs link malloc printf puts rand random read
    realloc remove rename rewind select signal srand stderr stdin stdout system time uint ulong ushort write
    iszero u_char u_int u_long u_short
    BIG_ENDIAN BYTE_ORDER EOF FILE INFINITY LITTLE_ENDIAN MAXFLOAT NAN NULL SNAN
"""
_TAKEN = re.compile(
    "|".join(
        [
            *(_KEYWORDS + _LIBRARY).split(),
            f"(?:{'|'.join(_MATHEMATICS.split())})(?:l|f|f[0-9]+x?)?",
            r"\w+_t|(?:M|FP|MATH|HUGE|EXIT|TENSORCLI)_\w+",
            r"(?:U?INT\w*|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT|RAND)_(?:MAX|MIN|WIDTH)",
        ]
    )
)


def _plain(name: str) -> str:
    # Names with a leading underscore, or two together, are reserved in C.
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _identifier(name: str) -> str:
    word = _plain(name)
    return word if word[:1].isalpha() and not _TAKEN.fullmatch(word) else f"tensor_{word}".rstrip("_")


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct C identifier for each name. Names that are valid already get theirs first."""
    chosen = {name: _identifier(name) for name in names}
    uses = {word: 1 for name, word in chosen.items() if name == word}
    for name, word in chosen.items():
        if name != word:
            while chosen[name] in uses:
                uses[word] += 1
                chosen[name] = f"{word}_{uses[word]}"
            uses[chosen[name]] = 1
    return chosen


def include_guard(file_name: str) -> str:
    return f"TENSORCLI_{_plain(file_name).upper()}"


def comment_text(text: str) -> str:
    """Text for a C comment. Whatever could end it, join lines or form a trigraph is written as U+XXXX."""
    return re.sub(r"[^A-Za-z0-9_ .,:/()\[\]+=-]", lambda match: f"<U+{ord(match[0]):04X}>", text)


_INDENT = "    "


def _c_type(dtype: DType) -> str:
    if is_narrow_float(dtype):
        return f"uint{8 * dtype.itemsize}_t"
    if is_inexact(dtype):
        return "float" if component(dtype).itemsize == 4 else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def _not_finite(value: HostArray) -> str:
    """C for a NaN or an infinity. `value` is an array of one, since a Python float would quiet a NaN."""
    size, fraction_bits = value.dtype.itemsize, np.finfo(value.dtype).nmant
    bits = int(value.view(f"u{size}")[0])
    sign = "-" if bits >> 8 * size - 1 else ""
    is_quiet, payload = divmod(bits & (1 << fraction_bits) - 1, 1 << fraction_bits - 1)
    if payload:
        # Standard C cannot spell these. GCC and Clang can.
        function = "__builtin_nan" if is_quiet else "__builtin_nans"
        suffix = "f" if size == 4 else ""
        return f'{sign}{function}{suffix}("{payload:#x}")'
    cast = "(double)" if size == 8 else ""
    return f"{sign}{cast}{'NAN' if is_quiet else 'INFINITY'}"


def _literals(values: HostArray) -> list[str]:
    dtype = values.dtype
    if is_narrow_float(dtype):
        return list(map(f"0x%0{2 * dtype.itemsize}x".__mod__, values.view(f"u{dtype.itemsize}").tolist()))
    words = shortest_words(values)
    if dtype.kind == "f":
        words = [f"{word}f" for word in words] if dtype.itemsize == 4 else words
        for at in np.flatnonzero(~np.isfinite(values)):
            words[at] = _not_finite(values[at : at + 1])
    elif dtype == np.uint64:
        words = [f"{word}u" for word in words]
    elif dtype == np.int64:
        # A minus is an operator in C, and the number after this one would be too large.
        for at in np.flatnonzero(values == np.iinfo(np.int64).min):
            words[at] = "INT64_MIN"
    return words


def _spell(lengths: Shape, start: int, values: HostArray) -> str:
    if is_complex(values.dtype):
        start, values = 2 * start, np.ascontiguousarray(values).view(component(values.dtype))
    words, inner = _literals(values), len(lengths) - 1
    # Each value carries what comes before it on its line, so that a line can break there.
    columns = np.arange(start, start + values.size) % lengths[-1]
    for_a_line = {1: 16, 2: 12, 4: 6, 8: 4}[values.dtype.itemsize]
    before = (" ", f"\n{_INDENT}{' ' * inner}", "")
    kinds = (columns % for_a_line == 0).astype(int) + (columns == 0)
    words = [before[kind] + word for kind, word in zip(kinds.tolist(), words, strict=True)]
    separators = [
        Separator(1, ","),
        *(
            Separator(math.prod(lengths[-depth:]), f"{'}' * depth},\n{_INDENT}{('{' * depth).rjust(inner)}")
            for depth in range(1, len(lengths))
        ),
        Separator(math.prod(lengths), "}" * inner),
    ]
    return join_words(words, start, separators)


def _description(name: str, shape: Shape, dtype: DType) -> str:
    text = f"{comment_text(name)}: {dtype_name(dtype)}, shape {shape}"
    if 0 in shape:
        return f"{text}. It has no values, and C has no empty arrays"
    if is_narrow_float(dtype):
        return f"{text}, as its bits"
    return f"{text}, as pairs of a real and an imaginary part" if is_complex(dtype) else text


class Writer(TextSink):
    def refusal(self, spec: TensorSpec) -> str | None:
        if spec.dtype is not None and is_long_double(spec.dtype):
            return "the bits of a long double depend on the compiler, so it needs --dtype"
        return super().refusal(spec)

    def begin(self, specs: Sequence[Spec]) -> None:
        super().begin(specs)
        tensors = tensor_specs(specs)
        self._identifiers = identifiers(spec.name for spec in tensors)
        dtypes = [spec.dtype for spec in tensors if spec.dtype is not None]
        if narrow := sorted({dtype_name(dtype) for dtype in dtypes if is_narrow_float(dtype)}):
            note(
                f"C has no {' or '.join(narrow)}, so the bits are written; --dtype float32 writes the values"
            )
        types = set(map(_c_type, dtypes))
        needed = {"math.h": bool(types & {"float", "double"}), "stdbool.h": "bool" in types, "stdint.h": True}
        includes = "".join(f"#include <{header}>\n" for header in needed if needed[header])
        guard = include_guard(os.path.basename(self.path))
        self.append([f"#ifndef {guard}\n#define {guard}\n\n{includes}".encode()])

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot]:
        shape, dtype = spec.shape, spec.dtype
        assert shape is not None and dtype is not None
        is_empty = 0 in shape
        lengths = (*shape, 2) if is_complex(dtype) else shape
        if is_empty or not lengths:
            lengths = (1,)
        declared = self._identifiers[spec.name] + "".join(f"[{length}]" for length in lengths)
        comment = _description(spec.name, shape, dtype)
        head = f"\n/* {comment} */\nstatic const {_c_type(dtype)} {declared} = {{\n"
        self.append([f"{head}{_INDENT}{'{' * (len(lengths) - 1)}{'0' if is_empty else ''}".encode()])
        yield self.slot(shape, partial(_spell, lengths))
        self.append([b"\n};\n"])

    def commit(self) -> None:
        self.append([b"\n#endif\n"])
        super().commit()
