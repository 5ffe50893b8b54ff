"""Putting drafts in the place of what they replace, where one plain rename cannot do it."""

import errno
import os
from collections.abc import Sequence

_CURRENT_FOLDER, _EXCHANGE = -100, 2


def rename_all(moves: Sequence[tuple[str, str]]) -> None:
    """Each from its first path to its second. A failure undoes those before it."""
    for done, move in enumerate(moves):
        try:
            os.replace(*move)
        except OSError:
            for old, new in reversed(moves[:done]):
                os.replace(new, old)
            raise


def _exchanged_in_one_step(first: str, second: str) -> bool:
    """Linux can, on most local file systems. Python has no call for it."""
    import ctypes

    if (call := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)) is None:
        return False
    if call(_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second), _EXCHANGE) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(number, os.strerror(number), first)


def exchange_folders(draft: str, target: str) -> None:
    if not _exchanged_in_one_step(draft, target):
        # No writer clears this name away, so being killed between the renames loses nothing.
        aside = f"{target}.replaced-{os.urandom(4).hex()}"
        rename_all([(target, aside), (draft, target), (aside, draft)])


def flush_folder(folder: str) -> None:
    """Wait until the files in and below it are on the disk."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb") as file:
                os.fsync(file.fileno())
