"""Statistical methods that several measurements share."""
