"""The causal graph, and the struct that follows one. Nothing here knows of Arrow or files."""

from nestcodec.codecs_causal.graph import Block, CausalGraph
from nestcodec.codecs_causal.struct import CausalStructCodec

__all__ = ["Block", "CausalGraph", "CausalStructCodec"]
