"""One module or package for each command, and nothing else."""
