"""Benchmarks for multi-behavior recommenders."""
