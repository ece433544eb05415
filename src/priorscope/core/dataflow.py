"""Which inputs each value of a JAX function depends on, read from its jaxpr without running it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

_LOOPS = {"scan", "while", "cond"}


@dataclass(eq=False)
class Node:
    """One intermediate array."""

    sources: frozenset[str] = frozenset()
    size: int = 1
    operation: str = "input"
    operands: tuple[Node, ...] = field(default=(), repr=False)
    readers: list[Node] = field(default_factory=list, repr=False)

    def lineage(self) -> set[Node]:
        """This node and all that it is computed from."""
        found, queue = {self}, [self]
        while queue:
            new = set(queue.pop().operands) - found
            found |= new
            queue += new
        return found


class Dataflow:
    """The graph of ``fn(tagged, *others)``, with calls inlined and each loop as one operation.

    ``inputs`` holds a node per key of ``tagged``; ``outputs`` has the structure that ``fn`` returns.
    """

    def __init__(self, fn: Callable[..., Any], tagged: Mapping[str, Any], *others: Any) -> None:
        closed, shapes = jax.make_jaxpr(fn, return_shape=True)(dict(tagged), *others)
        self.inputs = {name: Node(frozenset([name]), np.size(tagged[name])) for name in sorted(tagged)}
        self.nodes: list[Node] = []
        untagged = [Node(size=np.size(leaf)) for leaf in jax.tree.leaves(others)]
        results = self._walk(closed, [*self.inputs.values(), *untagged])
        self.outputs = jax.tree.unflatten(jax.tree.structure(shapes), results)

    def _walk(self, program: Any, arguments: list[Node]) -> list[Node]:
        jaxpr = getattr(program, "jaxpr", program)
        known = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> Node:
            constant = Node(size=getattr(variable.aval, "size", 1))
            return constant if isinstance(variable, Literal) else known.setdefault(variable, constant)

        for equation in jaxpr.eqns:
            operands = [read(variable) for variable in equation.invars]
            name, callee = (equation.primitive.name, equation.params.get("jaxpr", equation.params.get("call_jaxpr")))
            if name not in _LOOPS and callee and len(getattr(callee, "jaxpr", callee).invars) == len(operands):
                results = self._walk(callee, operands)
            else:
                sources = frozenset().union(*(operand.sources for operand in operands))
                results = [
                    Node(sources, getattr(variable.aval, "size", 1), name, tuple(operands))
                    for variable in equation.outvars
                ]
                self.nodes += results
                for operand in operands:
                    operand.readers += results
            known.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def largest(self, source: str) -> int:
        """The size of the largest array that depends on ``source``."""
        return max((node.size for node in self.nodes if source in node.sources), default=1)

    def compared_with(self, source: str) -> frozenset[str]:
        """The inputs that meet ``source`` in an inequality."""
        tests = (node for node in self.nodes if node.operation in {"lt", "le", "gt", "ge"})
        return frozenset().union(*(node.sources for node in tests if source in node.sources)) - {source}


def pruned(fn: Callable[..., Any], *args: Any) -> Any:
    """``fn(*args)`` without the work that its results do not need, which JAX would batch and differentiate first."""
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    jaxpr = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)[0]
    results = jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
