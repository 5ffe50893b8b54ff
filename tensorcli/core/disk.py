"""Room on disk: whether there is enough, and the scratch folder."""

import os
import resource
from functools import lru_cache

from tensorcli.core import interrupts
from tensorcli.core.address import absolute
from tensorcli.core.errors import TensorError


@lru_cache(256)
def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024 or unit == "PiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}".replace(".0 ", " ")


SCRATCH_HINT = "Free some space, or choose another --scratch."


def require_space(folder: str, size: int, what: str, hint: str) -> None:
    import shutil

    free = shutil.disk_usage(folder).free
    if size > free:
        raise TensorError(
            f"{what} needs {format_size(size)}, and {folder} has {format_size(free)} free", hint
        )


class Scratch:
    """A private folder that is made when first needed and removed by `close`."""

    def __init__(self, parent: str | None) -> None:
        self.parent = parent
        self.folder: str | None = None
        self._count = 0

    def _make_folder(self) -> None:
        import tempfile

        with interrupts.deferred():
            try:
                self.folder = absolute(tempfile.mkdtemp(prefix="tensorcli-", dir=self.parent))
            except OSError as error:
                raise TensorError(
                    f"cannot keep scratch data in {self.parent or 'the temporary folder'}: {error.strerror}",
                    "Choose another --scratch.",
                ) from error
            interrupts.promise_clean_up(self.close)
        interrupts.checkpoint()

    def new_path(self, size: int = 0) -> str:
        """A name for a file of `size` bytes."""
        if self.folder is None:
            self._make_folder()
        assert self.folder is not None
        require_space(os.path.dirname(self.folder), size, "scratch data", SCRATCH_HINT)
        if 0 <= (most := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < size:
            raise TensorError(
                f"a --scratch file of {format_size(size)} is too large for the limit of {format_size(most)}",
                "Raise `ulimit -f`.",
            )
        self._count += 1
        return os.path.join(self.folder, str(self._count))

    def close(self) -> None:
        if self.folder is not None:
            with interrupts.deferred():
                # Making the folder has loaded it already.
                import shutil

                shutil.rmtree(self.folder, ignore_errors=True)
                interrupts.cleaned_up(self.close)
