"""What `diff` and `check` share: the JUnit file, and an exit code that nothing later can change."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Annotated, NamedTuple

from tensorcli.cli.declare import OptionGroup, option
from tensorcli.cli.invocation import Run
from tensorcli.core.errors import TensorError
from tensorcli.formats.registry import format_by_suffix
from tensorcli.render.terminal import print_error
from tensorcli.storage.transaction import Transaction


class Verdict(NamedTuple):
    run: Run
    junit: str | None

    def save(self, report: bytes) -> None:
        assert self.junit is not None
        with closing(Transaction(self.junit, in_place=False, lock_timeout=10)) as change:
            change.lock()
            with open(change.fresh(len(report)), "wb") as draft:
                draft.write(report)
            change.commit()

    def save_error(self, message: str) -> None:
        from tensorcli.render.junit import error_junit

        self.save(error_junit(self.run.context.command.name, message))

    def announce(self, ok: bool, errors: Sequence[str], show: Callable[..., None]) -> None:
        """Print the result, which comes after the JUnit file."""
        self.run.status, self.run.on_error = 2 if errors else int(not ok), None
        message = f"{errors[0]}{f' (and {len(errors) - 1} more)' * (len(errors) > 1)}" if errors else None
        show(json=self.run.json, error=message)
        if message:
            print_error(message)


def _verdict(
    run: Run,
    junit: Annotated[
        str | None, option("--junit", metavar="FILE", help="Also write a JUnit XML report, replacing FILE.")
    ] = None,
) -> Verdict:
    if junit is not None and format_by_suffix(junit):
        raise TensorError(
            f"--junit would write XML over the tensor file {junit}", "Give it a name such as report.xml."
        )
    verdict = Verdict(run, junit)
    # A report of an earlier run must not be left to pass for this one's.
    run.on_error = None if junit is None else verdict.save_error
    return verdict


VerdictOptions = Annotated[Verdict, OptionGroup(_verdict, "Options")]
