"""The work of the commands. It plans passes and returns data, and knows no engine or format by name."""
