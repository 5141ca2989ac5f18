"""Single-site heat-bath updates."""
