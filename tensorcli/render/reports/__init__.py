"""Output for people, as Rich renderables."""
