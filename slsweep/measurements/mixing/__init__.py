"""`[mixing]`: how fast a chain approaches equilibrium.

Throughout this folder d(t) is the total variation from equilibrium after t steps, and times are counted in the
chain's own steps until they are stored in sweeps. A "risk" is the chance that a confidence limit is wrong.

`plan` chooses between `exact` and `sampled`. The sampled measurement takes its lower curve from `lower`, its upper
curve from `upper`, and its relaxation time from `search` and `relaxation`. `result` then judges what they found.
The files named `mixture` do the same for mixtures of Gaussians.
"""
