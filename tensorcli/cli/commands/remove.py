from tensorcli.cli.declare import argument
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.common import General, RunOptions
from tensorcli.cli.options.writing import LOCK_TIMEOUT
from tensorcli.formats.base import WriteOptions
from tensorcli.ops.commands.remove import remove
from tensorcli.ops.write.destination import WriteSettings

EXAMPLES = (
    "tensorcli copy samples/activations.h5 trimmed.h5",
    "tensorcli remove trimmed.h5:layers/0 'trimmed.h5:layers/*/out'",
)
EVERYDAY = "--json"
UNUSED = "--engine --device --scheduler --scratch"


def command(
    call: Invocation,
    addresses: list[str] = argument("ADDRESS...", "Tensors, groups or patterns, as FILE:NAME."),
    *,
    lock_timeout: float = LOCK_TIMEOUT,
    settings: RunOptions,
    general: General,
) -> None:
    """Delete tensors and groups from a file, and free their space.

    It is all or nothing, and never deletes a file. It takes HDF5, .npz and safetensors.
    """
    work = call.enter_context(call.start(settings).workspace())
    removed = remove(work, addresses, WriteSettings(WriteOptions(lock_timeout=lock_timeout)))
    if call.json:
        from tensorcli.render.bulk.json_output import write_json

        write_json(call.terminal, {"removed": removed})
