"""What `engines --test` found."""

from typing import NamedTuple


class SelfTest(NamedTuple):
    engine: str
    operations: list[str]
    dtypes: list[str]
    # For (operation, dtype): None if it agrees with NumPy, else how not. Absent if it does not apply.
    outcomes: dict[tuple[str, str], str | None]

    @property
    def ok(self) -> bool:
        return not any(self.outcomes.values())
