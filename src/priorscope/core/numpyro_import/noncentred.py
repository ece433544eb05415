"""Recognise standardised sites that are the raw half of a non-centred form."""

from collections.abc import Collection

from priorscope.core.dataflow import Dataflow, Node

_REARRANGING = {
    "broadcast_in_dim", "reshape", "transpose", "squeeze", "slice", "dynamic_slice", "gather", "concatenate",
    "convert_element_type", "copy", "rev", "cumsum",
}  # fmt: skip
_PRODUCTS = {"mul", "dot_general", "div"}
_MAKES_A_SCALE = {"exp", "exp2", "sqrt", "rsqrt", "abs", "log1p", "logistic", "cholesky"}
_REPARAM_SUFFIXES = ("_decentered", "_base")


def noncentred_sites(
    flow: Dataflow, standard: Collection[str], constrained: Collection[str], used: Collection[Node]
) -> list[str]:
    """The ``standard`` sites (location 0, scale 1) that are only ever multiplied by a scale that is itself uncertain.

    ``constrained`` names the sites that may be a scale as they are. ``used`` holds the nodes that reach a
    distribution or a deterministic site. A site times a constant is not among them: its own arguments are then
    the only handle on that prior.
    """
    copies = {name: _copies(flow.inputs[name]) for name in standard}
    raw = set().union(*copies.values())

    def is_scale(other: Node, name: str, product: Node) -> bool:
        """A second coefficient is none, and nor is a curve over the data, as in ``a * exp(-k * x)``."""
        if other in raw or not other.sources - {name}:
            return False
        positive = not other.sources.isdisjoint(constrained) or any(
            node.operation in _MAKES_A_SCALE for node in other.lineage()
        )
        while other.operation in _REARRANGING - {"concatenate"}:
            other = other.operands[0]
        size = flow.inputs[name].size
        return positive and other.size <= (size**2 if product.operation == "dot_general" else size)

    def is_scaled(name: str) -> bool:
        readers = {reader for node in copies[name] for reader in node.readers} - copies[name]
        return (
            bool(readers)
            and copies[name].isdisjoint(used)
            and all(
                reader.operation in _PRODUCTS and any(is_scale(other, name, reader) for other in reader.operands)
                for reader in readers
            )
        )

    return [name for name in standard if name.endswith(_REPARAM_SUFFIXES) or is_scaled(name)]


def _copies(origin: Node) -> set[Node]:
    """``origin`` and the arrays that only rearrange it."""
    found, queue = {origin}, [origin]
    while queue:
        for reader in queue.pop().readers:
            if reader.operation in _REARRANGING and reader not in found:
                found.add(reader)
                queue.append(reader)
    return found
