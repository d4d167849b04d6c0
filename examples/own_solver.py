"""Gradient descent on our motion-compensated operator: python examples/own_solver.py SCAN"""

import sys

import torch

import napari_mcmr

result = napari_mcmr.correct(napari_mcmr.read(sys.argv[1]))
model = napari_mcmr.physics(result, 0)

image = torch.zeros_like(model.image)
for _ in range(20):
    gradient = model.operator.adjoint(model.operator.forward(image) - model.kspace)
    image -= gradient * (gradient.norm() / model.operator.forward(gradient).norm()) ** 2

residual = float((model.operator.forward(image) - model.kspace).abs().square().mean().sqrt())
print(f"{len(model.kspace)} readouts of {model.maps.shape[1]} virtual coils, fitted to {residual:.2f} σ")
