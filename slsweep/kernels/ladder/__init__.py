"""Parallel tempering of one instance, with its rungs and replicas in the lanes of 64-bit words."""
