"""Mathematics on one block, written against a backend's array library."""
