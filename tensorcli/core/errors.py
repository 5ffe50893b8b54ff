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
        """The same error with `subject` named in it, unless it is named already."""
        return self if subject in self.cause else type(self)(f"{subject}: {self.cause}", self.hint)


class TensorWarning(UserWarning):
    """A note, as a Python program gets it."""


class TransferError(Exception):
    """A server failed or refused a request. This always ends the job.

    It is not a TensorError, because a reader would take that for damage to one tensor and go on.
    """

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.explained = TensorError(cause, hint)

    def __str__(self) -> str:
        return str(self.explained)


class UnlistableError(TensorError):
    """The server gives a folder's files by name, but cannot list them."""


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
