"""Related tables to nested records, and back."""

from nestcodec.related.nesting import Child, nest
from nestcodec.related.unnesting import unnest

__all__ = ["Child", "nest", "unnest"]
