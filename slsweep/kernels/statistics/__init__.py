"""Sums over packed states."""
