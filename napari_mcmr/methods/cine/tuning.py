"""Every tuning constant of the cine methods, with its unit and its reason.

Changes and smoothings are shares of the tissue's brightness. The priors are Laplace priors on such shares,
so in units of the noise their weights are divided by the brightness, and λ grows with the noise's variance.
"""

TEMPORAL, SPATIAL = 13.0, 0.7
"""Weights of the total variation in time and in space. Frames are far more alike than neighbouring pixels."""
TEMPORAL_SMOOTHING, FIRST_SMOOTHING, SPATIAL_SMOOTHING = 0.0015, 0.01, 0.006
"""Changes below these are damped as if by a square. Before there is a flow, more is taken for noise."""
TYPICAL_CHANGE, LEAST_CHANGE = 0.01, 0.003
"""Over the beat: that of tissue which gets the plain weight, and that of tissue at rest."""
PLAIN_CHANGE = 0.06
"""A change above this is no artefact, and is damped less than total variation would. It keeps small, fast
things."""
PATCH_PX = 1.3
"""Width over which changes are pooled, since they come in patches."""
REFRESH = 4
"""Iterations that share one linearisation of the prior."""
MODEL_ERROR = 0.005
"""Errors of the maps and the flow, as a share of the brightness. They count as noise."""

FLOW_DAMPING = 2e-4
"""Squared gradient per pixel below which a patch is too flat to show motion, and gets none."""
LEAST_AREA = 0.1
"""A flow that shrinks a pixel to less than this share is near to folding."""

PAPER_LAMBDA = 2.0
"""`unrolled`: λ of the paper's equation 2."""
LEAST_FRAME_WEIGHT = 0.02
"""`unrolled`: far frames keep a little, since they alone hold some lines of what does not move."""
CONVERGED = 0.004
"""`unrolled`: change in one round, as a share of the image, at which the rounds stop. It needs no
reference."""
