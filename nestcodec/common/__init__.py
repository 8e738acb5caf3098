"""Helpers that every part uses. None needs JAX."""
