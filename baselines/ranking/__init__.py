"""Trained baselines for the ranking task."""
