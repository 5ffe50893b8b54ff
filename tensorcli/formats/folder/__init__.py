"""A folder that is no Zarr store, read as the tensor files in it, and written as `.npy` files."""
