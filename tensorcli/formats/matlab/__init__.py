"""MATLAB files of versions 4 to 7. One of version 7.3 is HDF5."""
