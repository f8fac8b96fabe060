"""Grids on the sphere: their shape, their means, and the way from one to another."""
