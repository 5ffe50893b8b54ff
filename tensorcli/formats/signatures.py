"""Telling a format by its content. Every command runs this, so it imports no format's library."""

from collections.abc import Callable

from tensorcli.storage.source import ByteSource

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
HEAD_BYTES = 4096

# Takes a file and its first HEAD_BYTES.
Signature = Callable[[ByteSource, bytes], bool]


def starts_with(*magics: bytes) -> Signature:
    return lambda source, head: head.startswith(magics)


def is_hdf5(source: ByteSource, head: bytes) -> bool:
    # After a user block the signature is at 512 bytes, or at any double of that.
    offset = 0
    while offset < source.size:
        if (head[offset : offset + 8] or source.read(offset, 8)) == _HDF5_MAGIC:
            return True
        offset = max(512, 2 * offset)
    return False


def is_json_object(head: bytes) -> bool:
    # The length that starts a safetensors file has zero bytes, which JSON never has.
    return b"\0" not in head[:8] and head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def is_safetensors(source: ByteSource, head: bytes) -> bool:
    if is_json_object(head):
        return b'"weight_map"' in head or source.label.lower().endswith(".index.json")
    return head[8:9] == b"{" and head[5:8] == b"\0\0\0"
