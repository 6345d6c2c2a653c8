"""Layers on packed sequences, and weight import."""
