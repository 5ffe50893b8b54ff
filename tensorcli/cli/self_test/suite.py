"""`engines --test`: every operation on every dtype, through the command line, against plain NumPy."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from tensorcli.cli.self_test import cases, model_cases
from tensorcli.cli.self_test.inputs import Runner, SampleInputs
from tensorcli.cli.self_test.judging import Disagreement, Operation
from tensorcli.core.dtypes import NUMBER_NAMES, named
from tensorcli.core.errors import TensorError
from tensorcli.engines.base import CACHE_ELEMENTS, STEADY_MEMORY
from tensorcli.ops.reports.verdicts import SelfTest

# Makes blocks so small that tiny tensors take every path that merges them.
_TINY_MEMORY = 6 << 10
# Libraries choose other kernels for blocks of real size. These are an integer, a float and a narrow float.
LARGE_NAMES = ("int16", "float32", "bfloat16")
# With its five rows, a little more than one such block.
_LARGE_COLUMNS = CACHE_ELEMENTS // 5


def _outcome(operation: Operation, samples: SampleInputs) -> str | None:
    try:
        operation.judge(samples)
    except (Disagreement, TensorError) as error:
        return str(error)
    except Exception as error:
        # A crash in a library is reported as one failure, and must not hide the other results.
        return f"{type(error).__name__}: {error}"
    return None


def run_self_test(start: Callable[[int], AbstractContextManager[Runner]]) -> SelfTest:
    """`start` starts the engine with a memory budget."""
    operations = [*cases.operations(), *model_cases.operations()]
    outcomes: dict[tuple[str, str], str | None] = {}
    rounds = ((_TINY_MEMORY, NUMBER_NAMES, 0), (STEADY_MEMORY, LARGE_NAMES, _LARGE_COLUMNS))
    for memory, names, columns in rounds:
        with start(memory) as runner, np.errstate(all="ignore"):
            for name in names:
                samples = SampleInputs(runner, named(name), columns)
                for operation in operations:
                    case = operation.name, name
                    if operation.applies_to(samples.dtype) and not outcomes.get(case):
                        fault = _outcome(operation, samples)
                        outcomes[case] = fault and ("in large blocks, " if columns else "") + fault
    return SelfTest(runner.engine, [operation.name for operation in operations], list(NUMBER_NAMES), outcomes)
