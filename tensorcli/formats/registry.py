"""Which format a path has. Each format's module offers `open_container` and a `Writer` class."""

import os
from typing import IO

from tensorcli.core.errors import TensorError

_SUFFIXES = {
    ".npy": "npy",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".zarr": "zarr",
    ".bin": "raw",
    ".raw": "raw",
}
NPY_MAGIC = b"\x93NUMPY"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FOREIGN = {
    b"CDF": ("classic netCDF, which is not HDF5", "Convert it with: nccopy -k nc4 IN OUT"),
    b"\x0e\x03\x13\x01": ("HDF4, not HDF5", "Convert it with h4toh5."),
    b"MATLAB 5.0": ("a MATLAB file from before 7.3, which is not HDF5", "Save it with -v7.3."),
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Fetch the data with: git lfs pull"),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it first; a .npy can come through a pipe, as -."),
    b"GGUF": ("a GGUF file, which tensorcli does not read", ""),
    b"\x80\x02": ("a Python pickle, which tensorcli never loads", "Save it as .npy or safetensors."),
    b"\x80\x04": ("a Python pickle, which tensorcli never loads", "Save it as .npy or safetensors."),
    b"\x80\x05": ("a Python pickle, which tensorcli never loads", "Save it as .npy or safetensors."),
}


def format_by_suffix(path: str) -> str | None:
    return _SUFFIXES.get(os.path.splitext(path.rstrip("/"))[1].lower())


def unknown_suffix(path: str) -> TensorError:
    return TensorError(
        f"{path}: its suffix names no output format", f"End it in {', '.join(_SUFFIXES)}, or use -."
    )


def _is_hdf5(stream: IO[bytes], length: int) -> bool:
    # After a user block the signature is at 512 bytes, or at any double of that.
    offset = 0
    while offset < length:
        stream.seek(offset)
        if stream.read(8) == _HDF5_SIGNATURE:
            return True
        offset = max(512, 2 * offset)
    return False


def is_json_object(head: bytes) -> bool:
    # The length that starts a safetensors file has zero bytes, which JSON never has.
    return b"\0" not in head[:8] and head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def format_by_content(path: str) -> str | None:
    if os.path.isdir(path):
        return "zarr"
    with open(path, "rb", buffering=0) as stream:
        head = stream.read(4096)
        if head.startswith(NPY_MAGIC):
            return "npy"
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return "npz"
        is_index = is_json_object(head) and (b'"weight_map"' in head or path.lower().endswith(".index.json"))
        if is_index or (head[8:9] == b"{" and head[5:8] == b"\0\0\0"):
            return "safetensors"
        return "hdf5" if _is_hdf5(stream, os.fstat(stream.fileno()).st_size) else None


def input_format(path: str, *, raw_described: bool) -> str:
    by_suffix = format_by_suffix(path)
    if by_suffix == "raw" and raw_described:
        return "raw"
    if found := format_by_content(path):
        return found
    if raw_described or by_suffix == "raw":
        return "raw"
    with open(path, "rb") as stream:
        head = stream.read(32)
    if not head:
        raise TensorError("the file is empty (0 bytes)", "Copy or write it again.")
    for magic, (what, hint) in _FOREIGN.items():
        if head.startswith(magic):
            raise TensorError(f"it is {what}", hint)
    if by_suffix == "safetensors" or NPY_MAGIC.startswith(head):
        # These readers say what is wrong with the header.
        return by_suffix or "npy"
    raise TensorError(
        "it is not a .npy, HDF5, .npz, safetensors or Zarr file",
        "For bytes with no header, give --raw-dtype and --raw-shape.",
    )
