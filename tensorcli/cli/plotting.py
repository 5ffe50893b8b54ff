"""`copy --plot`."""

from contextlib import closing

from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.urls import refuse_url
from tensorcli.ops.commands.print import display_of
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import WriteSettings
from tensorcli.render.figure import figure_bytes
from tensorcli.storage.transaction import Transaction


def write_plot(
    work: Workspace, source: str, path: str, how: Rearranging, writing: WriteSettings
) -> list[str]:
    refuse_url(path)
    if (kind := path.rpartition(".")[2].lower()) not in ("png", "svg"):
        raise TensorError(
            f"--plot writes a .png or an .svg file, not {path}", "For the terminal, use print --plot."
        )
    options = writing.options
    with (
        closing(
            Transaction(path, in_place=False, lock_timeout=options.lock_timeout, needs_lock=False)
        ) as change,
        change.explaining(),
    ):
        change.lock()
        if change.existed and not (options.force or options.overwrite):
            raise TensorError(f"{path} exists already", "Add --force to replace it.")
        variable = work.one(source)
        with concerning(variable.label):
            variable = writing.conversion.apply(variable)
            variable = how.apply(work.engine, variable) if how.is_asked else variable
            figure = figure_bytes(display_of(work, variable), variable, kind, writing.picture)
        with open(change.fresh(len(figure)), "wb") as draft:
            draft.write(figure)
        change.commit()
    return [path]
