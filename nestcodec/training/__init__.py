"""Turns data and a codec tree into a fitted model."""
