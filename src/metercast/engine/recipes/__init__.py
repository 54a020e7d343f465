"""The recipes of the built-in models."""
