"""`concat`: a copy of joined tensors."""
