"""The pytest plugin. Every pytest run loads it, so it imports nothing until its fixture is used."""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tensorcli.api.functions import Tensors

_WROTE = "tensor_golden_written"


class TensorGolden:
    """What the fixture `tensor_golden` gives."""

    def __init__(self, test: pytest.Item, *, update: bool) -> None:
        self._test, self._update = test, update
        self._unnamed_calls = 0
        self._used: set[str] = set()

    def __call__(
        self,
        actual: "Tensors",
        *,
        name: str | int | None = None,
        allow_nonfinite: bool = False,
        **options: Any,
    ) -> None:
        """Compare with the test's golden file, taking the options of `tensorcli.assert_close`.

        Each call has a file of its own, told apart by `name` or else by counting. A file that would
        hold NaN or Inf is written only with `allow_nonfinite`.
        """
        __tracebackhide__ = True
        from tensorcli.api.goldens import check_golden, golden_path

        if name in (None, ""):
            self._unnamed_calls += 1
            name = self._unnamed_calls if self._unnamed_calls > 1 else ""
        # Calls that shared a file would each write over it, and then never all pass.
        part, count = str(name), 1
        while part in self._used:
            count += 1
            part = f"{name}-{count}"
        self._used.add(part)
        classes = [node.name for node in self._test.listchain() if isinstance(node, pytest.Class)]
        path = golden_path(self._test.path, ".".join([*classes, self._test.name]), part)
        if check_golden(path, actual, options, update=self._update, allow_nonfinite=allow_nonfinite):
            # A test's properties reach the main process from pytest-xdist's workers too.
            self._test.user_properties.append((_WROTE, str(path)))


@pytest.fixture
def tensor_golden(request: pytest.FixtureRequest) -> TensorGolden:
    """Compares what a model returns with a file that is named after the test and lies beside it."""
    return TensorGolden(request.node, update=request.config.getoption("--update-tensor-goldens"))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tensorcli").addoption(
        "--update-tensor-goldens",
        action="store_true",
        help="Write the files of the tensor_golden fixture that are missing or fail.",
    )


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config.getoption("--update-tensor-goldens"):
        reports = (report for reports in terminalreporter.stats.values() for report in reports)
        properties = (each for report in reports for each in getattr(report, "user_properties", ()))
        for path in sorted({path for key, path in properties if key == _WROTE}):
            terminalreporter.write_line(f"tensorcli wrote {path}")
