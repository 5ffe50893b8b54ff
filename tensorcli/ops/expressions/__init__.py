"""From the text of an expression to the lazy tensors that compute it."""
