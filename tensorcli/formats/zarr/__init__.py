"""Zarr stores: versions 2 and 3 are read, and version 3 is written."""

from tensorcli.core.errors import missing_extra

try:
    import zarr.dtype  # noqa: F401 - only to learn whether it is installed
except ImportError as error:
    raise missing_extra("Zarr", "zarr") from error
