"""`[quench]`: means against time from a named start, and the two-time memory."""
