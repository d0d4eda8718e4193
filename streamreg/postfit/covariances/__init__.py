"""Robust covariances: the ways to sum scores, and the pass that feeds them."""
