"""`engines --test`."""
