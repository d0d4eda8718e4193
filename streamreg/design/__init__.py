"""From a formula and a batch of rows to the columns whose products are summed."""
