"""Keeping relative external links pointed at their files when they are copied to another folder."""

import os
from typing import NamedTuple

from tensorcli.formats.hdf5.read.nodes import ExternalLink


class MovedLink(NamedTuple):
    file_name: str
    # What the user should know of it; the names of the links follow.
    remark: str = ""


def moved_link(link: ExternalLink, destination: str) -> MovedLink:
    """What a link must say in the file at the real path `destination`."""
    name, folder = link.file_name, os.path.dirname(destination)
    if not link.home.is_local:
        return MovedLink(name, "the files that these external links point to are not copied")
    if (target := link.target_file()) is None:
        return MovedLink(name)
    there = os.path.join(folder, name)
    if os.path.exists(there):
        remark = "these external links now point to the files of the same names beside the copy"
        return MovedLink(name, "" if os.path.samefile(there, target.path) else remark)
    # The file itself may be a symlink, which should stay in the way.
    real = os.path.join(os.path.realpath(os.path.dirname(target.path)), os.path.basename(target.path))
    remark = "the paths in these external links are changed, so that they still reach their files"
    return MovedLink(os.path.relpath(real, folder), remark)
