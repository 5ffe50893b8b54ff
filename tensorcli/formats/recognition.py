"""Which format an input is, or why it is none."""

from tensorcli.core.errors import TensorError
from tensorcli.formats import table
from tensorcli.formats.base import RawOptions
from tensorcli.formats.signatures import HEAD_BYTES, NPY_MAGIC
from tensorcli.formats.table import Format
from tensorcli.storage.source import ByteSource, Folder

# Files that people take for tensor files: what each is, and what to do about it.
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


def by_content(source: ByteSource | Folder) -> Format | None:
    if isinstance(source, Folder):
        return next(each for each in table.FORMATS if each.is_folder)
    head = source.read(0, HEAD_BYTES)
    return next((each for each in table.FORMATS if each.signature and each.signature(source, head)), None)


def input_format(source: ByteSource | Folder, raw: RawOptions) -> Format:
    named = table.by_suffix(source.label)
    if named is table.RAW and raw.are_given and isinstance(source, ByteSource):
        return table.RAW
    if found := by_content(source):
        return found
    if raw.are_given or named is table.RAW:
        return table.RAW
    assert isinstance(source, ByteSource)
    if not (head := source.read(0, 32)):
        raise TensorError("the file is empty (0 bytes)", "Copy or write it again.")
    for magic, (what, hint) in _FOREIGN.items():
        if head.startswith(magic):
            raise TensorError(f"it is {what}", hint)
    if named is not None and named.trusts_suffix:
        return named
    if NPY_MAGIC.startswith(head):
        # It ends inside the signature, and the reader says so.
        return table.NPY
    titles = [each.title for each in table.FORMATS if each is not table.RAW]
    raise TensorError(
        f"it is not a {table.one_of(titles)} file",
        "For bytes with no header, give --raw-dtype and --raw-shape.",
    )
