"""`[mixing]`: how fast a chain approaches equilibrium.

Throughout this folder d(t) is the total variation from equilibrium after t steps, and times are counted in the
chain's own steps until they are stored in sweeps. A "risk" is the chance that a confidence limit is wrong.

`plan` chooses between `exact` and `sampled`. The sampled measurement runs the `curve_stages`, which use `lower` and
`upper`, and the `mode_stages`, which use `search`, `relaxation` and `traps`. `result` then judges what they found.
The files named `mixture` do the same for mixtures of Gaussians.
"""
