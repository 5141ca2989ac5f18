"""Loops over every state of a small model."""
