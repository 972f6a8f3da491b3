"""Datasets: reading, simulating and describing them."""
