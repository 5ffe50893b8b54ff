import os
from collections.abc import Iterator
from contextlib import contextmanager

from tensorcli.cli.declare import flag
from tensorcli.cli.invocation import Invocation
from tensorcli.cli.options.common import General, RunOptions
from tensorcli.engines.registry import ENGINE_NAMES, engine_status
from tensorcli.render.engines import show_engines, show_self_test

EXAMPLES = ("tensorcli engines", "tensorcli engines --test --engine auto")
EVERYDAY = "--test --engine --device --scheduler --json"


def command(
    call: Invocation,
    *,
    test: bool = flag("Run every operation and dtype on the chosen engine, against plain NumPy."),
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
    from tensorcli.cli.self_test.inputs import Runner
    from tensorcli.cli.self_test.suite import run_self_test

    @contextmanager
    def start(memory: int) -> Iterator[Runner]:
        with Invocation(call.execute, call.cancellation) as outer:
            # The error handler asks this run's engine to explain a failure.
            run = call.run = outer.start(settings._replace(memory=memory), notes=False)

            def run_command(words: list[str]) -> None:
                with Invocation(call.execute, call.cancellation, run=run) as inner:
                    call.execute(inner, words)

            engine = run.engine.name
            os.mkdir(folder := run.resources.scratch.new_path())
            yield Runner(engine, run_command, folder)

    result = run_self_test(start)
    call.status = int(not result.ok)
    show_self_test(call.terminal, result, json=call.json)
