"""What a fit says of new rows: predictions, their intervals, and its error on them."""
