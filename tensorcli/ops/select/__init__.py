"""From addresses to inputs: matching, pairing, and opening tensors as the options describe them."""
