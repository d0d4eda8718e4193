"""All that Numba compiles or that touches raw addresses. Arguments are NumPy arrays."""
