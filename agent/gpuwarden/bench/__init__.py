"""Measures gpuwarden on a real GPU, from outside, by completed work and device utilisation."""
