"""All that reads rows after a fit: robust covariances, diagnostics and predictions."""
