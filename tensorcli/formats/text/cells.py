"""One cell: the ways to spell a number, and what is wrong with a cell that is none."""

import re
from decimal import Decimal

from tensorcli.core.errors import TensorError
from tensorcli.formats.text.lines import quoted

_DECIMAL = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?"
_MAGNITUDE = rf"(?:{_DECIMAL}|nan|inf(?:inity)?)"
_FLAGS = re.IGNORECASE | re.ASCII

# What Python's `float` reads as it is.
is_plain = re.compile(rf"[-+]?{_MAGNITUDE}", _FLAGS).fullmatch
_SIGNED_NUMBER = re.compile(rf"-{_DECIMAL}", _FLAGS)
# C has no "1f", which is more likely hexadecimal.
_SUFFIXED = re.compile(rf"([-+]?[0-9]+)(?:ul{{0,2}}|l{{1,2}}u?)|((?![0-9]+f)[-+]?{_DECIMAL})[fl]", _FLAGS)
_HEX_INTEGER = re.compile(r"([-+]?0x[0-9a-f]{1,64})(?:ul{0,2}|l{1,2}u?)?", _FLAGS)
_HEX_FLOAT = re.compile(r"([-+]?0x[0-9a-f]++\.?[0-9a-f]*+p[-+]?[0-9]{1,4})[fl]?", _FLAGS)
_FORTRAN = re.compile(r"[-+]?[0-9]*\.[0-9]+d[-+][0-9]+", _FLAGS)
_COMPLEX = re.compile(rf"\(?((?:[-+]?{_MAGNITUDE}(?=[-+]))?[-+]?{_MAGNITUDE})[ij]\)?", _FLAGS)
_WRAPPED = re.compile(r"np\.(?:u?int|float|complex)[0-9]+\(([^()]+)\)")
# Microsoft's C library: -nan(ind), 1.#QNAN0, -1.#INF00.
_WINDOWS = re.compile(r"([-+]?)(?:nan\(\w*\)|1\.#(?:(inf)|ind|[qs]nan)0*)", _FLAGS)
_GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "null"})
# The cell for a missing value. It reads as NaN, and its space tells it from a NaN that was written.
MISSING = " nan"
_WORDS = {"true": "1", "false": "0", **dict.fromkeys(_GAPS, MISSING)}
is_total = re.compile(
    r"(?:grand |sub-?)?totals?\b.*|.* (?:sub-?)?total:?|(?:sum|mean|average|all|overall|summe|gesamt):?",
    _FLAGS,
).fullmatch
# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[-+=@]|'*[\t\r]")

DECIMAL_COMMA = re.compile(r"[-+−]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?")
GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([,.'’\s])[0-9]{3}(?:\1[0-9]{3})*(?:[.,][0-9]+)?")
# Digits with punctuation, such as 5%: not a number that we read, but no label either. A date is a label.
_DRESSED = re.compile(r"(?!\d\d?\.\d\d?\.\d{2,4}$)[-+−($€£\s.]*+\d[\d\s.．,;'’]*+[%$€£)-]*")
# What spreadsheets and Arduino show in place of a number.
_FAILED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|##+|ovf")
# As printf's %02x and %08x write.
is_bare_hex = re.compile(r"(?=.*[0-9])(?:[0-9a-f]{2}){1,8}", _FLAGS).fullmatch
_HEX_WORD = re.compile(r"(?:[0-9a-f]{2}){1,8}", _FLAGS)
# What MATLAB and libtorch put among the numbers that they display.
is_scale_factor = re.compile(rf"\s*{_DECIMAL} \*\s*", _FLAGS).fullmatch
_MATLAB_HEADING = re.compile(r"Columns?|\w+\(:,:,[0-9,]+\)")


class HexInteger(str):
    """The decimal digits of an integer that was written in hexadecimal."""


def is_missing(cell: str) -> bool:
    return cell.lower() in _GAPS


def are_hex_words(cells: list[str]) -> bool:
    """Words of one width, such as `ff ee`, which need not have a digit to be hexadecimal."""
    return len(set(map(len, cells))) == 1 and all(map(_HEX_WORD.fullmatch, cells))


def with_guard(label: str) -> str:
    return f"'{label}" if _FORMULA.match(label) and not _SIGNED_NUMBER.fullmatch(label) else label


def without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _from_hex_float(text: str) -> str | None:
    try:
        exact = str(Decimal.from_float(float.fromhex(text)))
    except OverflowError:
        return None
    return f"{exact}.0" if exact.lstrip("-").isdigit() else exact


def respelt(cell: str) -> str | None:
    """A cell as Python spells its value, or None if it is no number. Only an integer is all digits."""
    if is_plain(cell):
        return cell
    cell = cell.replace("−", "-")
    if wrapped := _WRAPPED.fullmatch(cell):
        cell = wrapped[1]
    if is_plain(cell) or cell.lower() in _WORDS:
        return _WORDS.get(cell.lower(), cell)
    if match := _SUFFIXED.fullmatch(cell):
        return match[1] or match[2] + ("." if match[2].lstrip("+-").isdigit() else "")
    if match := _HEX_INTEGER.fullmatch(cell):
        return (HexInteger if cell[0] == "0" else str)(int(match[1], 16))
    if match := _HEX_FLOAT.fullmatch(cell):
        return _from_hex_float(match[1])
    if _FORTRAN.fullmatch(cell):
        return cell.lower().replace("d", "e")
    if match := _WINDOWS.fullmatch(cell):
        return f"{match[1]}inf" if match[2] else "nan"
    # "2i" alone is more likely a label.
    if (match := _COMPLEX.fullmatch(cell)) and ("j" in cell or not is_plain(match[1])):
        return f"{match[1]}j"
    return None


def looks_numeric(cell: str) -> bool:
    """Whether a cell that is no number was most likely meant as one, as 5% or 1,234.50 are."""
    return bool(_DRESSED.fullmatch(cell) or _FAILED_NUMBER.fullmatch(cell))


def not_a_number(number: int, cell: str) -> TensorError:
    """The error for a cell of line `number`."""
    where, again = f"line {number}: {quoted(cell)}", "Save the numbers with no formatting."
    if "\0" in cell:
        return TensorError(
            f"line {number} has zero bytes, as UTF-16 and binary data do",
            "Save it as UTF-8; for bytes with no header, give --raw-dtype and --raw-shape.",
        )
    if cell in ("...", "…", "⋮"):
        return TensorError(
            f"{where} stands for values that were left out when it was printed",
            "Print it whole, with np.set_printoptions(threshold=sys.maxsize), or use np.save.",
        )
    if _MATLAB_HEADING.fullmatch(cell):
        return TensorError(
            f"{where} starts another part of an array that MATLAB shows in parts",
            "Write it with save or writematrix.",
        )
    if _HEX_WORD.fullmatch(cell):
        return TensorError(
            f"{where} is not a number",
            "If the values are hexadecimal, put 0x before each, or name the file .hex.",
        )
    if GROUPED.fullmatch(cell):
        return TensorError(
            f"{where} seems to have a thousands separator",
            f"Add --decimal point or comma. Or {again.lower()}",
        )
    if len(parts := re.findall(r"[^\s,;]+", cell[:1000])) > 1 and all(map(is_plain, parts)):
        return TensorError(
            f"{where} has a second kind of separator",
            "Use one separator throughout; decimal commas need semicolons or tabs.",
        )
    hint = again if _DRESSED.fullmatch(cell) else "Correct it, or start the line with # to leave it out."
    return TensorError(f"{where} is not a number", hint)
