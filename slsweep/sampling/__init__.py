"""Equilibrium states: the samplers, and the checks that they have converged."""
