"""Where tasks run. An engine knows no operation."""
