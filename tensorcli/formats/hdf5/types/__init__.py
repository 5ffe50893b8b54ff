"""How HDF5 stores values: datatypes, variable-length objects and filters."""
