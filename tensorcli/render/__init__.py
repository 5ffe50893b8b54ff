"""Results as Rich, plain text, JSON or JUnit."""
