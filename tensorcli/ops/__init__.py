"""The commands' work: plans passes and returns data, naming no engine or format."""
