"""`[covariance]`: spectral independence, the covariance matrix and the bounds that theorems give."""
