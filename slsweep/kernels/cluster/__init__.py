"""Wolff and Swendsen–Wang cluster moves."""
