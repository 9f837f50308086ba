"""Small models with random weights, written on torch alone, for the `model` checks.

These modules import torch as they load, so a check imports them only when it runs. MIOpen compiles a kernel for each
new convolution shape, so the models repeat few shapes.
"""
