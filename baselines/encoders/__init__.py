"""Sequence encoders for the conversion task."""
