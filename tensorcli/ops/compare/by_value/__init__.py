"""`diff --match values`: pairing tensors by their contents, and the renames that follow from that."""
