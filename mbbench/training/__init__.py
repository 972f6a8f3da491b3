"""The training loop, and what it needs from a model and a task."""
