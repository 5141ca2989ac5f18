"""What the sections of a sweep file share: how keys are read, and how a stored variable is described."""
