"""The kernels that are written in C: their source, building it, and calling it."""
