"""What stored numbers mean: variables, with their encodings, axes and coordinates."""
