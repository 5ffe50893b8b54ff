"""Which format an input is, or why it is none."""

from tensorcli.core.errors import TensorError
from tensorcli.core.urls import plain_path
from tensorcli.formats import table
from tensorcli.formats.base import RawOptions
from tensorcli.formats.signatures import NPY_MAGIC, Sample, resembles_text
from tensorcli.formats.table import Format
from tensorcli.storage.locations import is_store
from tensorcli.storage.source import ByteSource, Folder

# Files that people mistake for tensor files: what each is, and what to do about it.
_FOREIGN = {
    b"\x0e\x03\x13\x01": ("HDF4, not HDF5", "Convert it with h4toh5."),
    b"\x89PNG": ("a PNG picture, which tensorcli only writes", "Give the tensor that it was made from."),
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Fetch the data with: git lfs pull"),
    b"\x1f\x8b": (
        "compressed with gzip",
        "Unpack it first, or through a pipe: zcat FILE | tensorcli inspect -",
    ),
}
# What llama.cpp and whisper.cpp wrote before GGUF: ggml, ggmf, ggjt and ggla, each as a little-endian number.
_GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")
_EXPORTED_MEMBERS = {"archive_format", "serialized_exported_program.json"}
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def _refusal(sample: Sample) -> TensorError | None:
    """The error for a tensor file that cannot be read, and that would be mistaken for another format."""
    if sample.head.startswith(_GGML_MAGICS):
        return TensorError(
            "it is a GGML file, the format before GGUF, which tensorcli does not read",
            "Get the model as GGUF. To read its bytes as they are, give it the suffix .raw.",
        )
    if sample.name.endswith(".distcp"):
        return TensorError(
            "it is one rank's shards of a torch.distributed.checkpoint",
            "Name its folder. If that has no .metadata, the save did not finish or used no collectives.",
        )
    members = {name.rpartition("/")[2] for name in sample.zip_names}
    if members & _EXPORTED_MEMBERS:
        return TensorError(
            "it is a .pt2 archive of torch.export, which tensorcli does not read",
            "In Python, torch.save the state_dict of what torch.export.load gives.",
        )
    if "version" in members and members & {"byteorder", "serialization_id"} and "data.pkl" not in members:
        return TensorError(
            "it is a PyTorch file with no data.pkl, as torch.save leaves one when it fails",
            "Look for the error in the log of the program that saved it, and save it again.",
        )
    return None


def _by_signature(sample: Sample) -> Format | None:
    for each in table.FORMATS:
        if each.signature and each.signature(sample):
            return each
    return None


def by_content(source: ByteSource | Folder) -> Format | None:
    """The format whose signature it has. A mere resemblance does not count."""
    if isinstance(source, Folder):
        return _folder_format(source)
    return _by_signature(Sample(source))


def _folder_format(folder: Folder) -> Format:
    """A folder's format. A store without metadata is known by its name, so its reader can explain."""
    return table.ZARR if table.by_suffix(folder.label) is table.ZARR or is_store(folder) else table.FOLDER


def is_named_as_tensors(filename: str) -> bool:
    """Whether its suffix promises tensors, which that of text or raw bytes does not."""
    if (named := table.by_suffix(filename)) is None:
        return filename.lower().endswith(table.known_suffixes())
    return named.reader is not None and named not in (table.TEXT, table.HEX, table.RAW)


def is_tensor_file(source: ByteSource, raw: RawOptions) -> bool:
    """Whether a file in a folder counts, by its name or its content. A damaged one must count too."""
    named = table.by_suffix(source.label)
    if is_named_as_tensors(plain_path(source.label)) or (named is table.RAW and raw.are_given):
        return True
    if named is table.TEXT:
        return False
    if _refusal(sample := Sample(source)):
        return True
    found = _by_signature(sample)
    # Documents and packages are zips too.
    return found is not None and not (found is table.NPZ and sample.zip_names)


def unreadable(error: OSError) -> TensorError:
    return TensorError(f"cannot read {error.filename or 'it'}: {error.strerror}", "Check its permissions.")


def input_format(source: ByteSource | Folder, raw: RawOptions) -> Format:
    if isinstance(source, Folder):
        return _folder_format(source)
    if raw.are_given and table.by_suffix(source.label) is table.RAW:
        return table.RAW
    if error := _refusal(sample := Sample(source)):
        raise error
    if found := _by_signature(sample):
        return found
    named = table.by_suffix(source.label)
    # These take a type too: hex for its words, and text where no shape says that its bytes are meant.
    is_text = named is table.TEXT or (named is None and resembles_text(sample))
    takes_options = named is table.HEX or (is_text and raw.shape is None)
    if (raw.are_given and not takes_options) or named is table.RAW:
        return table.RAW
    return _without_signature(sample, named)


def _without_signature(sample: Sample, named: Format | None) -> Format:
    if not (head := sample.head):
        raise TensorError("the file is empty (0 bytes)", "Copy or write it again.")
    for magic, (what, hint) in _FOREIGN.items():
        if head.startswith(magic):
            raise TensorError(f"it is {what}", hint)
    if named is not None and named.trusts_suffix:
        return named
    if NPY_MAGIC.startswith(head):
        # The file ends inside the signature. The reader will say that it is truncated.
        return table.NPY
    if head.startswith(_PICKLE_MAGICS):
        raise TensorError(
            "it is a Python pickle, which tensorcli never loads", "Save it as .npy or safetensors."
        )
    for each in table.FORMATS:
        if each.resemblance and each.resemblance(sample):
            return each
    raise TensorError(
        "it is in no format that tensorcli reads" if named is None else f"its content is not {named.title}",
        "For bytes with no header, give --raw-dtype and --raw-shape; tensorcli --help lists the formats.",
    )
