"""Simulation, training and evaluation."""
