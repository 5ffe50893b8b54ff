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
from tensorcli.ops.write.destination import Writing

OUTPUT_HELP = "Where to write: FILE, FILE:NAME, or - for a .npy stream."


LockTimeout = Annotated[
    float,
    option(
        "--lock-timeout",
        read=values.amount,
        metavar="SECONDS",
        help="How long to wait for another writer; 10 by default.",
    ),
]


def _writing(
    dtype: Annotated[
        Any, dtype_option("--dtype", "The type of the result. A value that does not fit is an error.")
    ] = None,
    saturate: Annotated[
        bool, flag("--saturate", help="Clamp values that do not fit; NaN becomes the integer 0.")
    ] = False,
    force: Annotated[
        bool, flag("--force", "-f", help="Replace an existing tensor. A container's other contents stay.")
    ] = False,
    overwrite: Annotated[
        bool,
        flag("--overwrite", help="The file is to hold only what this command writes. It may be an input."),
    ] = False,
    compression: Annotated[
        Any,
        option(
            "--compression",
            read=values.compression,
            metavar="CODEC",
            suggest=values.CODECS,
            help="none, gzip[:LEVEL], lzf, zstd[:LEVEL] or lz4.",
        ),
    ] = None,
    chunks: Annotated[
        Any,
        option(
            "--chunks", read=values.chunks, metavar="SHAPE", help="The shape of a chunk; -1 is a whole axis."
        ),
    ] = None,
    shard_size: Annotated[
        Any,
        option(
            "--shard-size",
            read=values.budget,
            metavar="SIZE",
            help="The most data in one shard of a NAME.safetensors.index.json; 5G by default.",
        ),
    ] = None,
    skip_unsupported: Annotated[
        bool, flag("--skip-unsupported", help="Leave out tensors that the format cannot hold.")
    ] = False,
    in_place: Annotated[
        bool,
        flag(
            "--in-place",
            help="Change an existing file without copying it first. "
            "The risk: a kill or a full disk can then ruin the whole file.",
        ),
    ] = False,
    lock_timeout: LockTimeout = 10.0,
    *,
    picture: Picture,
) -> Writing:
    if overwrite and in_place:
        raise TensorError(
            "--overwrite makes a new file, and --in-place changes the old one", "Give one of them."
        )
    return Writing(
        WriteOptions(force, in_place, lock_timeout, shard_size or WriteOptions().shard_size, overwrite),
        Conversion(dtype, saturate),
        chunks,
        compression,
        skip_unsupported,
        picture,
    )


WritingOptions = Annotated[Writing, OptionGroup(_writing, "Writing")]


def check_output(call: Invocation, output: str) -> None:
    if call.json and output in (STDIO, "/dev/stdout"):
        raise TensorError("--json and the output - would both go to stdout", "Leave one of them out.")


def report_written(call: Invocation, addresses: Sequence[str]) -> None:
    if call.json:
        from tensorcli.render.bulk.json_output import write_json

        write_json(call.terminal, {"written": list(addresses)})
