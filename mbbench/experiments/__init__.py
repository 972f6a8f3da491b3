"""Listing runs, executing them and storing their results."""
