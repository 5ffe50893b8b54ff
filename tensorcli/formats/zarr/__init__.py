"""Zarr stores in local folders: versions 2 and 3 are read, and version 3 is written."""

import warnings

from tensorcli.core.errors import missing_extra

try:
    import zarr.dtype
except ImportError as error:
    raise missing_extra("Zarr", "zarr") from error

from tensorcli.formats.zarr.reader import open_container
from tensorcli.formats.zarr.writer import Writer

__all__ = ["Writer", "open_container"]

# They speak to programmers, of codecs and types that the specification does not have yet.
warnings.filterwarnings("ignore", module=r"(zarr|numcodecs|tensorcli\.formats\.zarr)\b")
# Engines run the tasks and count one chunk's memory for each, so zarr must not add more at a time.
zarr.config.set({"async.concurrency": 1})
