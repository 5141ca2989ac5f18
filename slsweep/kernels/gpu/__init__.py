"""CUDA kernels, built on the rules in `kernels/ladder/rules.py`. They are imported only once a GPU is asked for."""
