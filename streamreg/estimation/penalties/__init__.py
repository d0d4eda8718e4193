"""Ridge, lasso and elastic net, solved and cross-validated from the state."""
