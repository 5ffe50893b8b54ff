"""Telling a format by its content. Every command runs this, so it imports no format's library."""

import re
import struct
from collections.abc import Callable
from functools import cached_property

from tensorcli.core.errors import TensorError
from tensorcli.core.urls import plain_path
from tensorcli.storage.source import STORE_MARKERS, ByteSource

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
KERAS_WEIGHTS = ("model.weights.h5", "model.weights.npz")
HEAD_BYTES = 4096
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
# The last values of a classic netCDF file are padded to four bytes.
_SECOND_FILE = re.compile(rb"(?s).{0,3}?(\x89HDF\r\n|CDF[\1\2\5]|MATLAB )")
# The first pickle of a legacy PyTorch file is this number: in binary, or in digits before protocol 2.
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_TORCH_MAGICS = (_TORCH_MAGIC.to_bytes(10, "little"), b"L%dL" % _TORCH_MAGIC)


class Sample:
    """A file, with the parts of it that several signatures look at."""

    def __init__(self, source: ByteSource) -> None:
        self.source, self.head = source, source.read(0, HEAD_BYTES)

    @property
    def name(self) -> str:
        return plain_path(self.source.label).lower()

    @cached_property
    def zip_names(self) -> list[str]:
        """The members of a sound zip that is no .npz."""
        if not self.head.startswith(ZIP_MAGICS):
            return []
        # The first member's name settles nearly every .npz, without a second reading of its directory.
        if self.head[30 : 30 + int.from_bytes(self.head[26:28], "little")].endswith(b".npy"):
            return []
        from zipfile import BadZipFile, ZipFile

        try:
            names = ZipFile(self.source.stream()).namelist()
        except (BadZipFile, NotImplementedError, ValueError, OverflowError):
            # The reader of .npz files says what is wrong with it.
            return []
        return [] if any(name.endswith(".npy") for name in names) else names


Signature = Callable[[Sample], bool]


def starts_with(*magics: bytes) -> Signature:
    return lambda sample: sample.head.startswith(magics)


def hdf5_start(sample: Sample) -> int | None:
    # After a user block the signature is at 512 bytes, or at any double of that.
    offset = 0
    while offset < sample.source.size:
        if (sample.head[offset : offset + 8] or sample.source.read(offset, 8)) == _HDF5_MAGIC:
            return offset
        offset = max(512, 2 * offset)
    return None


def is_hdf5(sample: Sample) -> bool:
    return hdf5_start(sample) is not None


def refuse_second_file(source: ByteSource, end: int) -> None:
    """Refuse another file appended after the `end` of HDF5 or netCDF data. Mere stray bytes are allowed."""
    if end < source.size and (found := _SECOND_FILE.match(source.read(end, 16))):
        raise TensorError(
            f"another file starts in it at byte {end + found.start(1)}, as when files are joined with cat",
            "Join the original files with: tensorcli concat",
        )


def is_json_object(head: bytes) -> bool:
    # The length that starts a safetensors file has zero bytes, which JSON never has.
    return b"\0" not in head[:8] and head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def is_safetensors(sample: Sample) -> bool:
    return sample.head[8:9] == b"{" and sample.head[5:8] == b"\0\0\0"


def is_shard_index(sample: Sample) -> bool:
    return is_json_object(sample.head) and (
        b'"weight_map"' in sample.head or sample.name.endswith(".index.json")
    )


def is_pytorch_zip(sample: Sample) -> bool:
    return any(name.rpartition("/")[2] == "data.pkl" for name in sample.zip_names)


def is_legacy_pytorch(head: bytes) -> bool:
    return any(magic in head[:32] for magic in _TORCH_MAGICS)


def is_distributed_metadata(head: bytes) -> bool:
    """The `.metadata` of torch.distributed.checkpoint: a pickle that starts by naming its class."""
    return bool(
        re.match(rb"(?s)\x80.{2,13}torch\.distributed\.[a-z_.]*checkpoint\.metadata.{1,3}Metadata", head)
    )


def is_pytorch(sample: Sample) -> bool:
    if is_shard_index(sample):
        has_torch_shard = re.search(rb':\s*"[^"]*\.(bin|pt|pth)"', sample.head.partition(b'"weight_map"')[2])
        return bool(has_torch_shard) or sample.name.endswith(".bin.index.json")
    return is_pytorch_zip(sample) or is_legacy_pytorch(sample.head) or is_distributed_metadata(sample.head)


def is_zipped_store(sample: Sample) -> bool:
    return any(name.rpartition("/")[2] in STORE_MARKERS for name in sample.zip_names)


def is_keras(sample: Sample) -> bool:
    return any(name in sample.zip_names for name in KERAS_WEIGHTS)


def is_gguf(sample: Sample) -> bool:
    # A small version number follows, in either byte order.
    return sample.head.startswith(b"GGUF") and sample.head[5:7] == b"\0\0"


def is_matlab(sample: Sample) -> bool:
    """Versions 5 to 7, whose header is text that ends in a version and a mark of the byte order."""
    head = sample.head
    return head.startswith(b"MATLAB 5.0") or (
        b"\0" not in head[:4] and head[124:128] in (b"\0\1IM", b"\1\0MI")
    )


def resembles_matlab4(sample: Sample) -> bool:
    """It has no magic number: each matrix starts with its type, two lengths, a flag and its name."""
    if len(sample.head) < 22:
        return False
    for machine, order in enumerate("<>"):
        kind, rows, columns, is_complex, name_size = struct.unpack_from(f"{order}5i", sample.head)
        if (
            re.fullmatch(f"{machine}0[0-5][0-2]", f"{kind:04}")
            and min(rows, columns) >= 0
            and is_complex in (0, 1)
            and re.fullmatch(rb"[A-Za-z]\w*\0", sample.head[20 : 20 + name_size])
        ):
            return True
    return False


def resembles_onnx(sample: Sample) -> bool:
    # A small version number, and then the producer, domain, version, note or graph.
    model = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]"
    # The length of each axis, the type, and then the name or the values.
    tensor = rb"(\x08[\x80-\xff]{0,8}[\0-\x7f])*\x10[\x01-\x1f][\x22\x2a\x32\x3a\x42\x4a\x52\x5a]"
    return any(re.match(start, sample.head) for start in (model, tensor))


def resembles_text(sample: Sample) -> bool:
    # Backspace, the line ends and escape are common in what a terminal has logged.
    return sample.head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(
        rb"[\0-\x06\x0e-\x19\x1c-\x1f]", sample.head
    )
