"""Data sets: tensors that share named axes, the coordinates along those, and the CF conventions."""
