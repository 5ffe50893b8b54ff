"""The files that `torch.save` and `torch.jit.save` write, read without torch and without running them."""
