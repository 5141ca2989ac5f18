"""Vector types, random bits and masked moves, on which the other kernels are built."""
