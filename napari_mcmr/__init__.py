"""A workbench for MRI motion correction."""
