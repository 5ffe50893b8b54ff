"""The full-screen viewer: a front end that calls `ops/` in the background and shows the usual reports."""
