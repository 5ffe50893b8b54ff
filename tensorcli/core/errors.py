"""The errors that users see."""


class TensorError(Exception):
    """A job that cannot be done: `cause` names the file and what is wrong, `hint` the next step."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.cause}. {self.hint}" if self.hint else self.cause

    def about(self, subject: str) -> "TensorError":
        """The same error, said of `subject` unless it names it already."""
        return self if subject in self.cause else type(self)(f"{subject}: {self.cause}", self.hint)


class TensorWarning(UserWarning):
    """A note, as a Python program gets it."""


class TransferError(Exception):
    """A server failed or refused. That says nothing of the data, so it is no TensorError: a reader would
    take one of those for damage to a single tensor, and go on. It ends the job wherever it strikes."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.explained = TensorError(cause, hint)

    def __str__(self) -> str:
        return str(self.explained)


class UnlistableError(TensorError):
    """A folder's files can be had by name, but its server does not tell which there are."""


def missing_extra(what: str, extra: str) -> TensorError:
    return TensorError(
        f"{what} needs the '{extra}' extra, which is not installed",
        f"In a clone of tensorcli, run: pip install '.[{extra}]'",
    )


def pickled() -> TensorError:
    return TensorError(
        "it holds pickled Python objects, which tensorcli never loads",
        "If you trust it, load it in Python and save it with a numeric or string dtype.",
    )


class concerning:
    """Makes errors name the tensor that they are about."""

    def __init__(self, address: str) -> None:
        self.address = address

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TensorError):
            raise error.about(self.address) from error
