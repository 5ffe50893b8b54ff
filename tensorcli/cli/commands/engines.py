import os
from typing import Annotated

from tensorcli.cli.declare import flag
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.common import General, RunOptions
from tensorcli.engines.registry import ENGINE_NAMES, engine_status
from tensorcli.render.engines import show_engines, show_self_test

EXAMPLES = ("tensorcli engines", "tensorcli engines --test --engine auto")
# Makes blocks so small that the test's tensors take every path that merges them.
_TEST_MEMORY = 6 << 10


def command(
    call: Invocation,
    *,
    test: Annotated[
        bool,
        flag("--test", help="Run every operation and dtype on the chosen engine, against plain NumPy."),
    ] = False,
    settings: RunOptions,
    general: General,
) -> None:
    """List the engines and devices, or test one.

    With --test it exits 1 if any answer disagrees with NumPy's.
    """
    if not test:
        resources = call.start(settings).resources
        show_engines(
            call.terminal,
            [engine_status(name, settings.engine, resources) for name in ENGINE_NAMES],
            json=call.json,
        )
        return
    from tensorcli.cli.self_test.cases import run_self_test

    run = call.start(settings._replace(memory=_TEST_MEMORY), notes=False)
    engine = run.engine

    def run_command(words: list[str]) -> None:
        with Invocation(call.execute, call.cancellation, run=run) as inner:
            call.execute(inner, words)

    os.mkdir(folder := run.resources.scratch.new_path())
    result = run_self_test(run_command, folder, engine.name)
    call.status = int(not result.ok)
    show_self_test(call.terminal, result, json=call.json)
