"""Baselines and controls, written against mbbench's public API."""
