"""Checks of the assumptions: one pass over the residuals, and the tests that follow from it."""
