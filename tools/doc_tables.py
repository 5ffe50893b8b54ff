"""The manual's tables that are made from the code.

A page marks the place for one with `<!-- generated: NAME -->`, and its end with `<!-- end -->`.
"""

import re

import ml_dtypes
import numpy as np

from tensorcli.core.dtypes import ALIASES, FLOAT_NAMES, named
from tensorcli.formats.table import FORMATS

_MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)

# Where the manual describes each format.
_SECTIONS = {
    ".npy": "#npy-and-npz",
    ".npz": "#npy-and-npz",
    "raw data": "#raw-bytes",
    "HDF5": "#hdf5",
    "netCDF-4": "#netcdf",
    "classic netCDF": "#netcdf",
    "Zarr": "#zarr",
    "zipped Zarr": "#zarr",
    "MATLAB": "#matlab",
    "a folder": "#folders",
    "safetensors": "model-files.md#safetensors",
    "sharded safetensors": "model-files.md#sharded-checkpoints",
    "PyTorch": "model-files.md#pytorch",
    "GGUF": "model-files.md#gguf",
    "ONNX": "model-files.md#onnx",
    "Keras": "model-files.md",
    "text": "text.md",
    "Verilog hex": "text.md#verilog-memory-files",
    "C header": "text.md#c-headers",
    "PNG": "viewing.md#picture-files",
}


def _table(headings, rows):
    lines = [f"| {' | '.join(cells)} |\n" for cells in (headings, *rows)]
    return "".join([lines[0], f"|{'|'.join('---' for _ in headings)}|\n", *lines[1:]])


def _code(words):
    return ", ".join(f"`{word}`" for word in words)


def _yes_or_no(answer):
    return "Yes" if answer else "No"


def _format_row(form):
    title = f"[{form.title}]({_SECTIONS[form.title]})" if form.title in _SECTIONS else form.title
    holds = form.holds
    kept = {"named axes": holds.axes, "layouts": holds.layouts, "links": holds.links}
    return (
        title,
        _code(form.suffixes),
        _yes_or_no(form.reader),
        _yes_or_no(form.writer),
        "Many" if holds.names else "One",
        ", ".join(what for what, is_kept in kept.items() if is_kept).capitalize(),
    )


def _formats():
    order = {title: place for place, title in enumerate(_SECTIONS)}
    formats = sorted(FORMATS, key=lambda form: order.get(form.title, len(order)))
    return _table(
        ("Format", "Suffixes", "Read", "Written", "Tensors", "Also stores"), map(_format_row, formats)
    )


def _float_row(name):
    dtype = named(name)
    limits = ml_dtypes.finfo(dtype)
    # C's names and NumPy's codes have a table of their own.
    short = [alias for alias, full in ALIASES.items() if full == name and re.match(r"b?fp?\d\d|e\d", alias)]
    with np.errstate(all="ignore"):
        has_infinities = np.isinf(np.float64("inf").astype(dtype))
    return (
        f"`{name}`",
        _code(short),
        str(limits.bits),
        f"{float(limits.max):.5g}",
        f"{float(limits.eps):.2g}",
        _yes_or_no(has_infinities),
    )


def _floats():
    headings = ("Type", "Short forms", "Bits", "Largest value", "Step above 1", "Infinities")
    return _table(headings, map(_float_row, FLOAT_NAMES))


_TABLES = {"formats": _formats, "floats": _floats}


def with_tables(text):
    """A page with each marked table as the code gives it now."""
    return _MARKED.sub(lambda found: f"{found[1]}\n{_TABLES[found[2]]()}\n{found[3]}", text)
