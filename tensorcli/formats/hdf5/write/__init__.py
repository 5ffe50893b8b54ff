"""Creating and changing HDF5 files."""
