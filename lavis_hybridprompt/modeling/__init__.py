"""Torch only: the transformer, backbones, the two methods, their losses and the answer search."""
