"""All-or-nothing replacement of one path, under its lock.

Work goes to a hidden draft beside the destination. The draft's name is fixed and it is locked too, so
writers of a file that does not exist yet queue up, and one that was killed is cleaned up by the next.
"""

import errno
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tensorcli.core import interrupts
from tensorcli.core.disk import require_space
from tensorcli.core.errors import TensorError
from tensorcli.storage.local import LocalFile, WritableFile
from tensorcli.storage.postponed import PostponedCommits
from tensorcli.storage.source import ByteSource

_FICLONE = 0x40049409
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DRAFT_MARK = ".tensorcli-draft"
# Where a file system says that it has no locks at all, HDF5 goes on without them too.
_LOCKS_ABSENT = (errno.ENOSYS, errno.ENOTSUP)
# NFS without its lock service, and Lustre mounted without flock. Other machines may still be locking.
_LOCKS_REFUSED = (errno.ENOLCK, 524)
_CURRENT_FOLDER, _EXCHANGE = -100, 2


def rename_all(moves: Sequence[tuple[str, str]]) -> None:
    """Rename each first path to its second. A failure undoes the renames before it."""
    for done, move in enumerate(moves):
        try:
            os.replace(*move)
        except OSError:
            for old, new in reversed(moves[:done]):
                os.replace(new, old)
            raise


def _exchanged_in_one_step(first: str, second: str) -> bool:
    """Swap two paths atomically, as Linux can on most local file systems. Python has no call for it."""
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


def is_draft(name: str) -> bool:
    return name.startswith(".") and _DRAFT_MARK in name


def _draft_path(target: str) -> str:
    folder, name = os.path.split(target)
    if len(os.fsencode(name)) > 200:
        import hashlib

        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return os.path.join(folder, f".{name}{_DRAFT_MARK}")


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _copy_permissions(old: int, new: int) -> None:
    status = os.fstat(old)
    # Only root may give a file away, and only a member may choose a group.
    with suppress(OSError):
        os.fchown(new, -1, status.st_gid)
        os.fchown(new, status.st_uid, -1)
    # Access control lists are extended attributes, where the system has those.
    with suppress(OSError, AttributeError):
        for name in os.listxattr(old):
            with suppress(OSError):
                os.setxattr(new, name, os.getxattr(old, name))
    if os.fstat(new).st_mode != status.st_mode:
        os.fchmod(new, stat.S_IMODE(status.st_mode))


class Transaction:
    """`lock`, then one of `fresh`, `clone` and `fresh_folder`, then `commit`; `close` in any case.

    Files that go beside the destination come from `companion`.
    """

    def __init__(self, path: str, *, in_place: bool, lock_timeout: float, needs_lock: bool = True) -> None:
        """Without `needs_lock` it still locks where it can, and goes on where it cannot."""
        self.path = path
        # Renaming over the real file keeps any symlink to it.
        self.target = os.path.realpath(path)
        self.in_place = in_place
        self._deadline = time.monotonic() + lock_timeout
        self._timeout = lock_timeout
        self._draft = _draft_path(self.target)
        self._needs_lock = needs_lock and os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0")
        self._has_locks = True
        self._draft_lock: int | None = None
        self._target_lock: int | None = None
        self._working: str | None = None
        # The draft of each file that goes beside the destination, by the path that it will have.
        self._companions: dict[str, str] = {}
        self._made_folders: list[str] = []
        # If set, `commit` hands the finished draft of an existing file to this, instead of renaming it.
        self.postponed: PostponedCommits | None = None

    @property
    def _folder(self) -> str:
        return f"{self._draft}-folder"

    def hidden_path(self, purpose: str) -> str:
        """For a file beside the destination that the next writer is to find, should this one be killed."""
        return f"{_draft_path(self.target)}-{purpose}"

    @property
    def existed(self) -> bool:
        return self._target_lock is not None

    def lock(self, *, makes_folder: bool = False) -> None:
        """With `makes_folder`, the destination's folder is made if it is new, and goes again on failure."""
        interrupts.promise_clean_up(self.close)
        if makes_folder:
            self._make_folder(os.path.dirname(self.target))
        if not os.path.isdir(os.path.dirname(self.target)):
            raise TensorError(f"{self.path}: its folder does not exist", "Create the folder first.")
        if os.path.exists(self.target) and not (os.path.isfile(self.target) or os.path.isdir(self.target)):
            raise TensorError(f"{self.path} is not a regular file", "To write a stream, use - as the output.")
        try:
            self.in_place = self.in_place and os.path.exists(self.target)
            # Always the draft first, or two writers could each hold the lock that the other waits for.
            if not self.in_place or os.access(os.path.dirname(self.target), os.W_OK):
                self._lock_draft()
            with suppress(FileNotFoundError):
                if os.path.isdir(self.target):
                    # NFS cannot lock a folder, and the draft's lock keeps other writers out already.
                    self._target_lock = os.open(self.target, os.O_RDONLY)
                    return
                while (descriptor := self._try_lock(self.target, os.O_RDWR)) is None:
                    self._wait()
                self._target_lock = descriptor
        except OSError as error:
            raise self._failure(error) from error

    def _make_folder(self, folder: str) -> None:
        if os.path.lexists(folder):
            return
        self._make_folder(os.path.dirname(folder))
        try:
            with interrupts.deferred(), suppress(FileExistsError):
                os.mkdir(folder)
                self._made_folders.append(folder)
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> TensorError:
        if error.errno in _LOCKS_REFUSED:
            return TensorError(
                f"cannot write {self.path}: its file system refuses locks",
                "If nothing else writes it meanwhile, add --no-lock, or set HDF5_USE_FILE_LOCKING=FALSE.",
            )
        hint = "Check the path, and the permissions of the file and its folder."
        if error.errno == errno.EMFILE:
            hint = "Raise `ulimit -n`."
        if error.errno in _NO_ROOM:
            first = "Raise `ulimit -f`" if error.errno == errno.EFBIG else "Free some space"
            hint = f"{first}, or write elsewhere."
        return TensorError(f"cannot write {self.path}: {error.strerror}", hint)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Make the system's errors name the destination, and not the hidden draft."""
        try:
            yield
        except OSError as error:
            paths = [str(path) for path in (error.filename, error.filename2) if path]
            if any(path.startswith(self._draft) for path in paths) or (not paths and error.errno in _NO_ROOM):
                raise self._failure(error) from error
            raise

    def _lock_draft(self) -> None:
        while self._draft_lock is None:
            with interrupts.deferred():
                try:
                    self._draft_lock = self._try_lock(self._draft, os.O_RDWR | os.O_CREAT | os.O_EXCL)
                except FileExistsError:
                    if self._remove_abandoned_draft():
                        continue
            if self._draft_lock is None:
                self._wait()
        interrupts.checkpoint()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _remove_abandoned_draft(self) -> bool:
        """Remove a killed writer's draft, which may be another user's.

        Returns whether the name is free now.
        """
        # NFS locks only what is open for writing, which another user's draft may not allow.
        access = os.O_RDWR if os.access(self._draft, os.W_OK) else os.O_RDONLY
        with suppress(FileNotFoundError):
            self._draft_lock = self._try_lock(self._draft, access | os.O_NOFOLLOW)
            if self._draft_lock is None:
                return False
            if self._has_locks:
                self._drop_draft()
            else:
                # Its writer may still be alive, so leave it, and use another name for our draft.
                os.close(self._draft_lock)
                self._draft_lock, self._draft = None, f"{self._draft}-{os.urandom(4).hex()}"
        return True

    def _try_lock(self, path: str, flags: int) -> int | None:
        while True:
            descriptor = os.open(path, flags, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return None
            except OSError as error:
                self._has_locks = False
                harmless = _LOCKS_ABSENT if self._needs_lock else _LOCKS_ABSENT + _LOCKS_REFUSED
                if error.errno not in harmless:
                    os.close(descriptor)
                    if flags & os.O_EXCL:
                        os.unlink(path)
                    raise
            if _is_at(descriptor, path):
                return descriptor
            os.close(descriptor)

    def _wait(self) -> None:
        interrupts.checkpoint()
        if time.monotonic() >= self._deadline:
            raise TensorError(
                f"{self.path} is locked by another program, still after {self._timeout:g} s",
                "Close it there, or wait longer with --lock-timeout.",
            )
        time.sleep(0.02)

    def require_space(self, size: int) -> None:
        require_space(os.path.dirname(self.target), size, self.path, "Free some space, or write elsewhere.")

    def fresh(self, size: int = 0) -> str:
        """The path of an empty file to write, once there is room for `size` bytes."""
        # Inputs may still be read from the old contents, so these are never overwritten in place.
        self.in_place = False
        self._lock_draft()
        self.require_space(size)
        if self._target_lock is not None and self._draft_lock is not None:
            _copy_permissions(self._target_lock, self._draft_lock)
        self._working = self._draft
        return self._draft

    def clone(self, growth: int = 0, source: ByteSource | None = None) -> str:
        """The path of a copy of `source` or the destination, to change; in place, the destination."""
        if self.in_place and source is None:
            self.require_space(growth)
            self._working = self.target
            return self.target
        draft = self.fresh(growth)
        source = source or LocalFile(self.target, self.path)
        if isinstance(source, LocalFile):
            self._copy_local(source, growth)
        else:
            self.require_space(growth + source.size)
            WritableFile(draft, self.path).write_pieces(0, source.pieces(0, source.size))
        return draft

    def _copy_local(self, source: LocalFile, growth: int) -> None:
        with open(source.path, "rb") as old, open(self._draft, "r+b") as new:
            try:
                # A reflink, which shares the blocks where the file system can.
                fcntl.ioctl(new, _FICLONE, old.fileno())
            except OSError:
                self.require_space(growth + source.size)
                shutil.copyfile(source.path, self._draft)
        source.check_unchanged()

    def fresh_folder(self, size: int = 0) -> str:
        """The path of an empty folder that will become the destination, in place of any folder there."""
        if f"{os.getcwd()}/".startswith(f"{self.target.rstrip('/')}/"):
            raise TensorError(
                f"{self.path} would be replaced, and the current folder with it", "Name a new folder."
            )
        self.in_place = False
        self._lock_draft()
        self.require_space(size)
        self._working = self._folder
        os.mkdir(self._folder)
        if self._target_lock is not None:
            descriptor = os.open(self._folder, os.O_RDONLY)
            try:
                _copy_permissions(self._target_lock, descriptor)
            finally:
                os.close(descriptor)
        return self._folder

    def companion(self, name: str, size: int = 0) -> str:
        """The draft path for another file beside the destination, such as a shard.

        The commit renames it just before the destination, and replaces any file of that name.
        """
        if not self._companions:
            self._lock_draft()
        self.require_space(size)
        os.makedirs(self._folder, exist_ok=True)
        draft = os.path.join(self._folder, f"new-{len(self._companions)}")
        return self._companions.setdefault(os.path.join(os.path.dirname(self.target), name), draft)

    def commit(self) -> None:
        assert self._working is not None
        if self._target_lock is not None:
            # The old contents are about to go, so the new ones must be on the disk first.
            os.fsync(self._target_lock if self.in_place or self._draft_lock is None else self._draft_lock)
            flush_folder(self._folder)
        interrupts.checkpoint()
        if self.in_place:
            return
        with interrupts.deferred():
            if self._target_lock is None and os.path.lexists(self.target):
                raise TensorError(f"another program created {self.path} meanwhile", "Run the command again.")
            if self._target_lock is not None and not _is_at(self._target_lock, self.target):
                raise TensorError(f"another program replaced {self.path} meanwhile", "Run the command again.")
            if self.postponed is not None:
                self.postponed.take(self._working, self._folder, self.target, self.path)
            elif self._working == self._folder and self.existed:
                exchange_folders(self._folder, self.target)
            else:
                rename_all([*self._companion_moves(), (self._working, self.target)])
                shutil.rmtree(self._folder, ignore_errors=True)
            self._made_folders.clear()

    def _companion_moves(self) -> list[tuple[str, str]]:
        taken = [path for path in self._companions if os.path.lexists(path)]
        if folder := next(filter(os.path.isdir, taken), None):
            raise TensorError(f"cannot write {folder}: it is a folder", "Remove it, or write elsewhere.")
        if taken and self.existed:
            # Move the destination aside first, or for a moment it would list a mix of old and new files.
            taken.insert(0, self.target)
        aside = [(path, os.path.join(self._folder, f"old-{at}")) for at, path in enumerate(taken)]
        return aside + [(draft, path) for path, draft in self._companions.items()]

    def _drop_draft(self) -> None:
        descriptor, self._draft_lock = self._draft_lock, None
        if descriptor is not None:
            # After a commit the name may be the next writer's draft already.
            if _is_at(descriptor, self._draft):
                shutil.rmtree(self._folder, ignore_errors=True)
                os.unlink(self._draft)
            os.close(descriptor)

    def close(self) -> None:
        with interrupts.deferred():
            interrupts.cleaned_up(self.close)
            self._drop_draft()
            if self._target_lock is not None:
                os.close(self._target_lock)
                self._target_lock = None
            while self._made_folders:
                # Another writer may be using it by now.
                with suppress(OSError):
                    os.rmdir(self._made_folders.pop())
