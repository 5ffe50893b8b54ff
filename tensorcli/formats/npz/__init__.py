"""NumPy's `.npz` files: zip archives of `.npy` members, stored or deflated."""
