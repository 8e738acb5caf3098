"""Layers, decoders, distributions and tuned kernels. Nothing here knows of a field."""
