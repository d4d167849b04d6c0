"""GRAFT, the group-wise flow network in the unrolled reconstruction of Pan et al. (arXiv:2209.03671)."""
