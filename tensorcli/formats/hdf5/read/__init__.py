"""Opening HDF5 files, and reading their objects."""
