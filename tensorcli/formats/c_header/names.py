"""Identifiers and comments for C and C++, made from any names."""

import re
from collections.abc import Iterable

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
# What the headers that nearly every program includes declare, and a tensor might be called.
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
    # An underscore at the start, or two together, is the compiler's to use.
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _identifier(name: str) -> str:
    word = _plain(name)
    return word if word[:1].isalpha() and not _TAKEN.fullmatch(word) else f"tensor_{word}".rstrip("_")


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """One of its own for each name. A name that is an identifier already has the first claim to it."""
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
    """With whatever could end a comment, join lines or form a trigraph spelt as U+XXXX."""
    return re.sub(r"[^A-Za-z0-9_ .,:/()\[\]+=-]", lambda match: f"<U+{ord(match[0]):04X}>", text)
