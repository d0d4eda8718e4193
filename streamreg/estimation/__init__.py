"""Solves of a state, and the further passes that test and use them."""
