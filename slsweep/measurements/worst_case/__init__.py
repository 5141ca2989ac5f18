"""`[worst_case]`: the suprema over tilts and pinnings that proofs need, and the log-Sobolev constants."""
