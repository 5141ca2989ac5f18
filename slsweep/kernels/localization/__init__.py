"""The observations and posteriors of localization schemes."""
