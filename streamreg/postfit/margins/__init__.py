"""Average marginal effects, with their gradients for the delta method.

That of a number is the mean slope of the fitted mean. That of a category's level is the mean change
from putting every row at the reference level to putting it at that one.
"""
