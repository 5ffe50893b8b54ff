"""Output for programs: JSON, plain text and CSV. Nothing here imports Rich."""
