"""Draws a vector after its sibling classes and before their numbers, wherever the order is free.

A class moves the whole vector, which its mixture can follow. A number may instead be a sharp function of the vector
along any direction, which only the vector's learned projection can give it.
"""

from nestcodec.constraints.tree import Tree
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.vector import VectorBinding


def keep(tree: Tree) -> None:
    for name, vector in tree.sites.items():
        if isinstance(content := vector.binding.content, VectorBinding) and content.codec.projections:
            for other, site in tree.sites.items():
                is_quantity = isinstance(site.leaf, NumberBinding) and site.leaf.usual_values is None
                is_sibling = site.route[:-1] == vector.route[:-1]
                if is_quantity and is_sibling and not tree.readers[other] and tree.may_read(other, [name]):
                    tree.read(other, [name])
