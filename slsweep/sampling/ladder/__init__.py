"""Parallel tempering with few replicas, for averages over many instances at many temperatures.

One ladder serves all the temperatures or fugacities of an instance. Its rungs and four replicas fill the lanes.
"""
