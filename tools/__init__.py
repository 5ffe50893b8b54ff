"""Scripts for developers, which keep the manual up to date. They are not installed."""
