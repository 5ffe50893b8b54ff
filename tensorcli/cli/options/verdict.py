"""What `diff` and `check` share: the JUnit file, and an exit code that nothing later can change."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated, NamedTuple

from tensorcli.cli.declare import OptionGroup, option
from tensorcli.cli.invocation import Invocation
from tensorcli.core.errors import TensorError
from tensorcli.core.urls import refuse_url
from tensorcli.formats.table import by_suffix
from tensorcli.ops.reports.verdicts import CheckReport, DiffReport
from tensorcli.ops.select.addresses import split_address
from tensorcli.render.verdicts import show_verdict
from tensorcli.storage.transaction import Transaction


def check_report_path(option: str, path: str | None, example: str, inputs: Sequence[str] = ()) -> None:
    """A slip must not cost a tensor file. Given the `inputs`, any other .txt file may be used."""
    refuse_url(path or "")
    if path is None:
        return
    is_input = any(os.path.realpath(path) == os.path.realpath(split_address(each).file) for each in inputs)
    if is_input or (by_suffix(path) and not (inputs and path.lower().endswith(".txt"))):
        raise TensorError(
            f"{option} would write over the tensor file {path}", f"Give it a name such as {example}."
        )


def replace_file(path: str, content: bytes) -> None:
    with closing(Transaction(path, in_place=False, lock_timeout=10, needs_lock=False)) as change:
        change.lock()
        with open(change.fresh(len(content)), "wb") as draft:
            draft.write(content)
        change.commit()


class Verdict(NamedTuple):
    call: Invocation
    junit: str | None

    def save(self, report: bytes) -> None:
        assert self.junit is not None
        replace_file(self.junit, report)

    def save_error(self, message: str) -> None:
        from tensorcli.render.junit import error_junit

        self.save(error_junit(self.call.parsed.command.name, message))

    def announce(self, report: DiffReport | CheckReport, *, table: bool = False) -> None:
        """Print the result, which comes after the JUnit file."""
        errors = report.errors
        self.call.status, self.call.on_error = 2 if errors else int(not report.ok), None
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        message = f"{errors[0]}{more}" if errors else None
        show_verdict(self.call.terminal, report, json=self.call.json, error=message, table=table)
        if message:
            self.call.terminal.error(message)


def _verdict(
    call: Invocation,
    junit: str | None = option("FILE", "Also write a JUnit XML report, replacing FILE."),
) -> Verdict:
    check_report_path("--junit", junit, "report.xml")
    verdict = Verdict(call, junit)
    # On an error, write the JUnit file too, so that an earlier run's file is not mistaken for this one's.
    call.on_error = None if junit is None else verdict.save_error
    return verdict


VerdictOptions = Annotated[Verdict, OptionGroup(_verdict, "Options")]
