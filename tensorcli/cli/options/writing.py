"""The options of commands that write, and their report."""

from collections.abc import Sequence
from typing import Annotated, Any

from tensorcli.cli import values
from tensorcli.cli.declare import OptionGroup, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.common import dtype_option
from tensorcli.cli.options.heat import Picture
from tensorcli.core.address import STDIO
from tensorcli.core.errors import TensorError
from tensorcli.formats.base import WriteOptions
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import WriteSettings

OUTPUT_HELP = "Where to write: FILE, FILE:NAME, or - for a .npy stream."


LOCK_TIMEOUT = option(
    "SECONDS", "How long to wait for another writer; 10 by default.", values.amount, default=10.0
)


def _writing(
    dtype: Any = dtype_option("The type of the result. A value that does not fit is an error."),
    saturate: bool = flag("Clamp values that do not fit; NaN becomes the integer 0."),
    force: bool = flag(
        "Replace an existing tensor. A container's other contents stay.", names=("--force", "-f")
    ),
    overwrite: bool = flag("Replace the whole file, not just these tensors. It may be an input."),
    compression: Any = option(
        "CODEC", "none, gzip[:LEVEL], lzf, zstd[:LEVEL] or lz4.", values.compression, suggest=values.CODECS
    ),
    chunks: Any = option("SHAPE", "The shape of a chunk; -1 is a whole axis.", values.chunks),
    shard_size: Any = option(
        "SIZE", "The most data in one shard of a NAME.safetensors.index.json; 5G by default.", values.budget
    ),
    skip_unsupported: bool = flag("Leave out what the format cannot hold."),
    bare: bool = flag("Write a .csv or .tsv with no header and no labels."),
    in_place: bool = flag(
        "Change an existing file without copying it first. "
        "The risk: a kill or a full disk can then ruin the whole file."
    ),
    lock_timeout: float = LOCK_TIMEOUT,
    *,
    picture: Picture,
) -> WriteSettings:
    if overwrite and in_place:
        raise TensorError(
            "--overwrite makes a new file, and --in-place changes the old one", "Give one of them."
        )
    return WriteSettings(
        WriteOptions(
            force,
            in_place,
            lock_timeout,
            shard_size or WriteOptions().shard_size,
            overwrite,
            bare=bare,
            skip_unsupported=skip_unsupported,
        ),
        Conversion(dtype, saturate),
        chunks,
        compression,
        picture,
    )


WritingOptions = Annotated[WriteSettings, OptionGroup(_writing, "Writing")]


def check_output(call: Invocation, output: str) -> None:
    if call.json and output in (STDIO, "/dev/stdout"):
        raise TensorError("--json and the output - would both go to stdout", "Leave one of them out.")


def report_written(call: Invocation, addresses: Sequence[str]) -> None:
    if call.json:
        from tensorcli.render.bulk.json_output import write_json

        write_json(call.terminal, {"written": list(addresses)})
