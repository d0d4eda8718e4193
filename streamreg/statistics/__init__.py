"""Mergeable cross products. Nothing here knows of files, Arrow, formulas or Dask."""
