"""The groups of options that commands share. Each is read into validated settings."""
