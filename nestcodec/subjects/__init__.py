"""Flat tables in which several rows belong to one person or case. The model sees a record for each such subject."""
