"""Runs a codec tree: batches of a few fixed shapes, and the compiled calls on them."""
