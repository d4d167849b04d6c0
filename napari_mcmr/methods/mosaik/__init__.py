"""MoSAIK (Dabrowski et al., arXiv:2610.27156): a network that reads rigid motion from k-space."""
