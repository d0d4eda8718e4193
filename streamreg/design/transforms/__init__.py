"""center, scale, poly and splines, which learn from the data."""
