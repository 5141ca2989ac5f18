"""Loops of variable elimination: finding an order, and passing tables up and down its tree."""
