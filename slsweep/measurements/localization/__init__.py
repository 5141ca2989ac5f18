"""`[localization]`: the posterior covariance along the paths of a localization scheme."""
