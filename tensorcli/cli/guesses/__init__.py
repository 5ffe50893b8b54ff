"""Turning a user's wrong guess at a command into the line that they meant. It is suggested, never run."""
