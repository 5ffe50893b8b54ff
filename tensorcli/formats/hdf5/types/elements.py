"""HDF5 datatypes as NumPy types, and back."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5t

from tensorcli.core.dtypes import (
    DType,
    dtype_name,
    float_as_record,
    float_in_record,
    is_extension_float,
    named,
)
from tensorcli.core.floats import FLOAT_FORMATS
from tensorcli.core.regions import Shape
from tensorcli.formats.hdf5.library import LIBRARY_ERRORS, Id, to_bytes, to_text

_COMPLEX_FIELDS = (("r", "i"), ("real", "imag"))
# The floats that HDF5 has types for. It would misread the others' NaNs, so they are stored as records.
_NARROW_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class Element(NamedTuple):
    """What one stored element is in memory."""

    name: str
    # With the file's byte order and an array datatype's axes; None where NumPy has no form for it.
    # Object types carry h5py's metadata, which says what the objects are.
    form: DType | None = None
    # The HDF5 types that describe `form` to the library when reading, and when writing.
    incoming: Id = None
    outgoing: Id = None
    # The stored bytes are those of `form`, so they can be read and written without the library.
    plain: bool = False
    has_references: bool = False
    # The members of the enums in it.
    labels: tuple[object, ...] = ()

    @property
    def dtype(self) -> DType:
        assert self.form is not None
        return self.form.base

    @property
    def axes(self) -> Shape:
        return () if self.form is None else self.form.shape


def _simple(form: DType, memory: Id, name: str = "") -> Element:
    return Element(name or dtype_name(form), form, memory, memory)


def _order(stored: Id) -> str:
    return ">" if stored.get_order() == h5t.ORDER_BE else "<"


def _integer(stored: Id) -> Element:
    size = next((size for size in (1, 2, 4, 8) if size >= stored.get_size()), None)
    is_signed = stored.get_sign() == h5t.SGN_2
    if size is None:
        return Element(f"{'' if is_signed else 'u'}int{8 * stored.get_size()}")
    form = np.dtype(f"{_order(stored)}{'i' if is_signed else 'u'}{size}")
    return _simple(form, h5t.py_create(form))


def _bitfield(stored: Id) -> Element:
    if stored.get_size() not in (1, 2, 4, 8):
        return Element(f"{8 * stored.get_size()}-bit bitfield")
    return _simple(np.dtype(f"{_order(stored)}u{stored.get_size()}"), stored)


def _enum(stored: Id) -> Element:
    base = describe(stored.get_super())
    if not base.plain:
        return base
    members = {stored.get_member_name(at): stored.get_member_value(at) for at in range(stored.get_nmembers())}
    is_bool = stored.get_size() == 1 and members == {b"FALSE": 0, b"TRUE": 1}
    if is_bool:
        return _simple(np.dtype(bool), stored)
    return _simple(base.dtype, stored)._replace(labels=tuple(sorted(members.items())))


def _narrow_fields(name: str) -> tuple[tuple[int, ...], int]:
    """The bit fields and the exponent's bias."""
    exponent, mantissa, bias, _ = FLOAT_FORMATS[name]
    return (exponent + mantissa, mantissa, exponent, 0, mantissa), bias


def _narrow_float(name: str) -> Id:
    fields, bias = _narrow_fields(name)
    made = h5t.NATIVE_FLOAT.copy()
    made.set_fields(*fields)
    made.set_precision(fields[0] + 1)
    made.set_size((fields[0] + 1) // 8)
    made.set_ebias(bias)
    return made


def _float(stored: Id) -> Element:
    bits = 8 * stored.get_size()
    if stored.get_order() == h5t.ORDER_VAX:
        return Element(f"VAX float{bits}")
    fields = stored.get_fields()
    # h5py would widen these types, and get E4M3's largest values wrong.
    for name in _NARROW_FLOATS:
        if (fields, stored.get_ebias()) == _narrow_fields(name) and bits == fields[0] + 1:
            memory = stored.copy()
            if bits > 8:
                memory.set_order(h5t.ORDER_NATIVE)
            return _simple(named(name), memory)
    if fields[4] > np.finfo(np.longdouble).nmant + 1:
        return Element("quad-precision float" if bits == 128 else f"{bits}-bit float")
    return _simple(stored.dtype, h5t.py_create(stored.dtype))


def _complex_form(part: Element) -> DType | None:
    if part.form is None or part.form.kind != "f" or part.form.itemsize < 4:
        return None
    return np.dtype(f"{part.form.str[0]}c{2 * part.form.itemsize}")


def _complex(stored: Id) -> Element:
    part = describe(stored.get_super())
    if (form := _complex_form(part)) is not None and part.plain:
        return _simple(form, stored)
    if part.form is None:
        return Element(f"complex {part.name}")
    if part.dtype.itemsize > 8:
        return _simple(np.dtype(np.clongdouble), h5t.NATIVE_LDOUBLE_COMPLEX)
    return _simple(np.dtype(np.complex128), h5t.NATIVE_DOUBLE_COMPLEX)


def _string(stored: Id) -> Element:
    if stored.is_variable_str():
        return _simple(h5py.string_dtype(), h5t.PYTHON_OBJECT, "string")
    padded = stored.copy()
    padded.set_strpad(h5t.STR_NULLPAD)
    form = np.dtype(f"S{stored.get_size()}")
    # Converting to a terminated string would cut the last letter off those that fill it.
    return Element(
        dtype_name(form), form, padded, stored if stored.get_strpad() == h5t.STR_NULLTERM else padded
    )


def _opaque(stored: Id) -> Element:
    # h5py keeps NumPy's dates and durations as opaque types, tagged with their dtype.
    is_time = stored.get_tag()[:8] in (b"NUMPY:<M", b"NUMPY:<m", b"NUMPY:>M", b"NUMPY:>m")
    is_time = is_time and stored.get_size() == 8
    return _simple(np.dtype(stored.dtype.str if is_time else f"V{stored.get_size()}"), stored)


def _reference(stored: Id) -> Element:
    if stored.equal(h5t.STD_REF_OBJ):
        element = _simple(h5py.ref_dtype, h5t.PYTHON_OBJECT, "reference")
    elif stored.equal(h5t.STD_REF_DSETREG):
        element = _simple(h5py.regionref_dtype, h5t.PYTHON_OBJECT, "region reference")
    else:
        element = Element("new-style reference")
    return element._replace(has_references=True)


def _sequence(stored: Id) -> Element:
    base = describe(stored.get_super())
    name = f"vlen {base.name}"
    # h5py converts the items of sequences itself, and so gets E4M3 wrong.
    if base.form is None or "float8_e4m3fn" in base.name:
        return Element(name, has_references=base.has_references)
    return _simple(stored.dtype, h5t.PYTHON_OBJECT, name)._replace(has_references=base.has_references)


def _array(stored: Id) -> Element:
    base, axes = describe(stored.get_super()), stored.get_array_dims()
    if base.form is None:
        return base
    return base._replace(
        form=np.dtype((base.dtype, axes + base.axes)),
        incoming=h5t.array_create(base.incoming, axes),
        outgoing=h5t.array_create(base.outgoing, axes),
    )


def _packed(members: dict[str, Id]) -> Id:
    record = h5t.create(h5t.COMPOUND, sum(member.get_size() for member in members.values()))
    offset = 0
    for name, member in members.items():
        record.insert(to_bytes(name), offset, member)
        offset += member.get_size()
    return record


def _compound(stored: Id) -> Element:
    members = {
        to_text(stored.get_member_name(at)): describe(stored.get_member_type(at))
        for at in range(stored.get_nmembers())
    }
    names = (f"{key}: {part.name}{list(part.axes) or ''}" for key, part in members.items())
    name = "{" + ", ".join(names) + "}"
    has_references = any(part.has_references for part in members.values())
    if any(part.form is None for part in members.values()):
        return Element(name, has_references=has_references)
    for pair in _COMPLEX_FIELDS:
        if set(pair) == set(members):
            real, imaginary = (members[key] for key in pair)
            if real.form == imaginary.form and (form := _complex_form(real)) is not None:
                return _simple(form, _packed(dict.fromkeys(pair, real.incoming)))
    record = np.dtype([(key, part.form) for key, part in members.items()])
    if (inner := float_in_record(record)) is not None:
        return _simple(inner, _packed({key: part.incoming for key, part in members.items()}))
    return Element(
        name,
        record,
        _packed({key: part.incoming for key, part in members.items()}),
        _packed({key: part.outgoing for key, part in members.items()}),
        has_references=has_references,
        labels=tuple((key, part.labels) for key, part in members.items() if part.labels),
    )


_CLASSES: dict[int, Callable[[Id], Element]] = {
    h5t.INTEGER: _integer,
    h5t.BITFIELD: _bitfield,
    h5t.ENUM: _enum,
    h5t.FLOAT: _float,
    h5t.COMPLEX: _complex,
    h5t.STRING: _string,
    h5t.OPAQUE: _opaque,
    h5t.REFERENCE: _reference,
    h5t.VLEN: _sequence,
    h5t.ARRAY: _array,
    h5t.COMPOUND: _compound,
    h5t.TIME: lambda stored: Element(f"time{8 * stored.get_size()}"),
}
_described: dict[bytes, Element] = {}


def describe(stored: Id) -> Element:
    key = stored.encode()
    if key not in _described:
        try:
            # A copy belongs to no file, and so keeps none open.
            element = _CLASSES[stored.get_class()](stored.copy())
        except LIBRARY_ERRORS:
            element = Element(f"unknown {stored.get_size()}-byte type")
        is_plain = element.form is not None and not element.form.hasobject and element.incoming.equal(stored)
        _described[key] = element._replace(plain=is_plain)
    return _described[key]


def no_form(element: Element) -> str:
    return f"NumPy has no form for its type, {element.name}"


@cache
def _number_type(code: str) -> Id:
    """The HDF5 type of a number. It is cached and shared, so nothing may change it."""
    return h5t.py_create(np.dtype(code), logical=True)


def stored_type(dtype: DType) -> Id | None:
    """The HDF5 type to store a NumPy type as, if there is one. Unicode becomes variable-length UTF-8."""
    if dtype.type.__name__ in _NARROW_FLOATS:
        return _narrow_float(dtype.type.__name__)
    if is_extension_float(dtype):
        return stored_type(float_as_record(dtype))
    if dtype.kind in "iuf" and not dtype.metadata:
        return _number_type(dtype.str)
    if dtype.subdtype is not None:
        base = stored_type(dtype.base)
        return h5t.array_create(base, dtype.shape) if base is not None and dtype.itemsize else None
    if dtype.names is not None:
        members = {name: stored_type(dtype[name]) for name in dtype.names}
        return _packed(members) if members and all(part is not None for part in members.values()) else None
    if dtype.kind in "UT" or (dtype.kind == "O" and not dtype.metadata):
        dtype = h5py.string_dtype()
    elif dtype.kind in "Mm":
        dtype = h5py.opaque_dtype(dtype)
    elif dtype.kind not in "biufcSVO" or not dtype.itemsize:
        return None
    return h5t.py_create(dtype, logical=True)
