from tensorcli.cli.declare import Repeated, argument, flag, option
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.common import General, RunOptions
from tensorcli.cli.options.writing import LOCK_TIMEOUT, report_written
from tensorcli.core.errors import TensorError
from tensorcli.formats.base import WriteOptions
from tensorcli.ops.commands.attr import edit, listed
from tensorcli.ops.write.destination import WriteSettings
from tensorcli.render.inspection import show_attributes

EXAMPLES = (
    "tensorcli attr samples/month_1.nc:temp",
    "tensorcli copy samples/month_1.nc mended.nc",
    "tensorcli attr mended.nc:temp 'long_name=Air temperature' --delete units",
)
EVERYDAY = "--delete --in-place --json"
UNUSED = "--engine --device --scheduler --scratch"


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals) or "\0" in text:
        raise TensorError(f"'{text}' is not KEY=VALUE", "To remove an attribute, write --delete KEY.")
    return key, value


def command(
    call: Invocation,
    address: str = argument("ADDRESS", "A tensor, a group, a file for its own attributes, or a pattern."),
    settings: Repeated = argument("[KEY=VALUE]...", "What to set.", default=None),
    *,
    delete: Repeated = option("KEY", "Remove this attribute. May be repeated."),
    in_place: bool = flag("Change an HDF5 file without copying it first. A kill can then ruin the file."),
    lock_timeout: float = LOCK_TIMEOUT,
    run: RunOptions,
    general: General,
) -> None:
    """List, set or delete attributes.

    It changes HDF5, netCDF-4 and the metadata of safetensors, all or nothing. An attribute that exists keeps
    its type. Units and names are text, fill values and ranges take the tensor's type, and any other value
    is JSON if it parses, or else text.
    """
    values, work = dict(map(_setting, settings or ())), call.enter_context(call.start(run).workspace())
    if values or delete:
        writing = WriteSettings(WriteOptions(in_place=in_place, lock_timeout=lock_timeout))
        report_written(call, edit(work, address, values, delete or (), writing))
    else:
        show_attributes(call.terminal, listed(work, address), json=call.json)
