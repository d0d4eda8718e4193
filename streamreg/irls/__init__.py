"""Generalised linear models, by iteratively reweighted least squares: a pass for each step."""
