"""Opening a file below the command line, for tests of one reader."""

from tensorcli.core.disk import Scratch
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.files import Files


def open_container(path, memory=1 << 30):
    return Files(ReadOptions(), memory, Scratch(None)).open(str(path))
