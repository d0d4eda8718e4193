"""All that Numba compiles or that touches raw addresses.

The rest of streamreg passes NumPy arrays, `columns.Columns` and `columns.Selection`. Each function
that it calls is documented by the NumPy expression that it equals.
"""
