"""Simple models that show whether a complex one earns its cost."""
