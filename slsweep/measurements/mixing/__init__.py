"""`[mixing]`: how fast a chain approaches equilibrium."""
