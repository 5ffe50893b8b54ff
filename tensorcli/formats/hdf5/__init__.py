"""HDF5, and so netCDF-4, MATLAB 7.3 and AnnData."""

from tensorcli.formats.hdf5.read.container import Hdf5File as open_container
from tensorcli.formats.hdf5.write.writer import Writer

__all__ = ["Writer", "open_container"]
