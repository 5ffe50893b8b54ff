import os
from typing import NamedTuple

from tensorcli.cli.declare import Repeated, argument
from tensorcli.cli.options.common import EXCLUDE, Common
from tensorcli.core.errors import TensorError
from tensorcli.ops.commands.diff import changes
from tensorcli.ops.context import explain
from tensorcli.render.verdicts import show_changes

EXAMPLES = ("tensorcli git-diff shard.h5 samples/shard_1.h5 . 100644 samples/shard_2.h5 . 100644",)
EVERYDAY = "--exclude"
UNUSED = "--decode"

_SYMLINK = "120000"
_NOT_FOR_GIT = "Give such files -diff in .gitattributes, or run git with --no-ext-diff."


class _Version(NamedTuple):
    # Where git has put the content, often a temporary file.
    file: str
    mode: str
    # What to call it in a message.
    label: str

    @property
    def address(self) -> str | None:
        """The file's address, or None if there is no file.

        For a symlink, git gives only its target's text.
        """
        return None if self.file == os.devnull or self.mode == _SYMLINK else os.path.join(".", self.file)


def _relabelled(message: str, *versions: _Version) -> str:
    for version in versions:
        message = message.replace(version.address, version.label) if version.address else message
    return message


def _title(path: str, new_path: str, old: _Version, new: _Version, header: str) -> str:
    remarks = [word for word, side in (("added", old), ("deleted", new)) if side.file == os.devnull]
    if new_path != path:
        remarks.append("copied" if "\ncopy from " in header else "renamed")
    if _SYMLINK in (old.mode, new.mode):
        remarks.append("a symbolic link")
    elif old.address and new.address and old.mode != new.mode:
        remarks.append(f"mode {old.mode} → {new.mode}")
    names = path if new_path == path else f"{path} → {new_path}"
    return f"{names} ({', '.join(remarks)})" if remarks else names


def command(
    arguments: list[str] = argument(
        "ARGUMENT...", "From git: PATH OLD-FILE OLD-HEX OLD-MODE NEW-FILE NEW-HEX NEW-MODE [NEW-PATH HEADER]"
    ),
    *,
    exclude: Repeated = EXCLUDE,
    setup: Common,
) -> None:
    """Show what changed in a tensor file, as a diff driver for git.

    Exits 0 whatever changed, and also if a version cannot be read, so that git goes on. Set it up with:

    \b
      git config diff.tensors.command 'tensorcli git-diff --'
      echo '*.safetensors diff=tensors' >> .gitattributes
    """
    call, (path, *rest) = setup.call, arguments
    if not rest:
        show_changes(call.terminal, f"{path} (unmerged)", [], json=call.json)
        return
    if len(rest) not in (6, 7, 8):
        raise TensorError(
            f"git gives 7 or 9 arguments, and there are {len(arguments)}",
            "To compare two files, use: tensorcli diff",
        )
    new_path = rest[6] if rest[6:] else path
    old, new = (
        _Version(rest[0], rest[2], f"the old {path}"),
        _Version(rest[3], rest[5], f"the new {new_path}"),
    )
    title = _title(path, new_path, old, new, "".join(rest[7:]))
    try:
        found = (
            changes(setup.start(2, exclude), new.address, old.address) if new.address or old.address else []
        )
    except (TensorError, OSError) as caught:
        if (error := explain(caught)) is None:
            raise
        # Git gives every file the same command, so a hint to add an option cannot be followed.
        hint = _NOT_FOR_GIT if "--raw-" in error.hint else error.hint
        # Git takes any exit but 0 for a crash, and shows none of the files that come after.
        failure = _relabelled(str(TensorError(error.cause, hint)), old, new)
        show_changes(call.terminal, title, [], json=call.json, error=failure)
        return
    # A file without names calls its tensor after the file, whose name git may have made up.
    stems = {os.path.splitext(os.path.basename(version.file))[0] for version in (old, new)}
    stem = os.path.splitext(os.path.basename(new_path))[0]
    found = [
        each._replace(
            name=stem if len(found) == 1 and each.name in stems else each.name,
            detail=each.detail and _relabelled(each.detail, old, new),
        )
        for each in found
    ]
    show_changes(call.terminal, title, found, json=call.json)
