"""Exact least squares on data larger than memory."""
