"""Classic netCDF: CDF-1, CDF-2 and CDF-5. A netCDF-4 file is HDF5."""
