"""HDF5, and so netCDF-4, MATLAB 7.3 and AnnData."""
