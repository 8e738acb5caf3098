"""Regressions on the host, for the propensities and outcome means that effects are adjusted by."""
