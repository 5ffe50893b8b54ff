import os
from typing import Annotated

from tensorcli.cli.declare import flag
from tensorcli.cli.invocation import Run
from tensorcli.cli.options.common import General, MachineOptions
from tensorcli.engines.registry import ENGINE_NAMES, engine_status
from tensorcli.render.reports.engines import show_engines, show_self_test

EXAMPLES = ("tensorcli engines", "tensorcli engines --test --engine auto")
# Makes blocks so small that the test's tensors take every path that merges them.
_TEST_MEMORY = 6 << 10


def command(
    run: Run,
    *,
    test: Annotated[
        bool, flag("--test", help="Run every operation and dtype on the chosen engine, against plain NumPy.")
    ] = False,
    machine: MachineOptions,
    general: General,
) -> None:
    """List the engines and devices, or test one.

    With --test it exits 1 if any answer disagrees with NumPy's.
    """
    if not test:
        show_engines([engine_status(name, *machine) for name in ENGINE_NAMES], json=run.json)
        return
    from tensorcli.cli.self_test.cases import run_self_test

    engine = machine._replace(resources=machine.resources._replace(memory=_TEST_MEMORY)).start(run)

    def run_command(words: list[str]) -> None:
        with Run(run.execute, engine=engine) as inner:
            run.execute(inner, words)

    os.mkdir(folder := machine.resources.scratch.new_path())
    result = run_self_test(run_command, folder, engine.name)
    run.status = int(not result.ok)
    show_self_test(result, json=run.json)
