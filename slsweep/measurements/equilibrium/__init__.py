"""`[equilibrium]`: energy, order and their fluctuations."""
