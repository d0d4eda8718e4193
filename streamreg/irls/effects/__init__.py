"""Absorbed effects in a generalised linear model."""
