"""A dataflow graph of element-wise arithmetic on one run's scalars and equally long vectors."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

MAX_NODE_COUNT = 20_000
DTYPES = "float32", "int32", "uint32", "bool"

_FOLDED: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select_n": lambda predicate, if_false, if_true: np.where(predicate, if_true, if_false),
    "convert_element_type": np.asarray,
}
"""Evaluated on constants, so that constant indices and predicates are known."""
ELEMENTWISE = {
    *_FOLDED,
    *("abs", "neg", "div", "rem", "max", "min", "round", "xor", "bitcast_convert_type"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
    *("sqrt", "rsqrt", "exp2", "log", "log2", "sin", "cos", "tanh", "atan2", "erf"),
}


class UnsupportedError(ValueError):
    """A function has a primitive, a dtype or a size that does not fit a kernel."""


class Node(NamedTuple):
    operation: Primitive | str
    """An element-wise primitive, or input, constant, broadcast, reduce, loop, item or key."""
    operands: tuple[int, ...]
    params: Any
    dtype: Any
    is_vector: bool


class LoopBody(NamedTuple):
    """A "loop" node's `params`. Its operands begin with the initial values of `inputs`."""

    length: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Target(Protocol):
    """How arrays represent the scalars and the vectors of a graph."""

    def apply_primitive(self, primitive: Primitive, operands: list[Array], params: dict) -> Array:
        return primitive.bind(*operands, **params)

    def make_constant(self, value: np.ndarray) -> Array: ...

    def broadcast_scalar(self, scalar: Array) -> Array: ...

    def reduce_vector(self, name: str, vector: Array) -> Array: ...


class Graph:
    """Nodes are identified by their index, follow their operands, and are never duplicated."""

    def __init__(self, vector_size: int) -> None:
        self.vector_size = vector_size
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}

    def add_node(self, node: Node) -> int:
        if node not in self._indices:
            if node.dtype is not None and str(node.dtype) not in DTYPES:
                raise UnsupportedError(f"it uses the dtype {node.dtype}, and not one of {DTYPES}")
            if len(self.nodes) == MAX_NODE_COUNT:
                raise UnsupportedError(f"its step has more than {MAX_NODE_COUNT:,} operations")
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]

    def add_input(self, dtype: Any, is_vector: bool) -> int:
        return self.add_node(Node("input", (), len(self.nodes), dtype, is_vector))

    def add_constant(self, value: Any) -> int:
        """`value` is a NumPy scalar or vector."""
        return self.add_node(Node("constant", (), value.tobytes(), value.dtype, value.ndim == 1))

    def get_constant(self, index: int) -> np.ndarray | None:
        node = self.nodes[index]
        if node.operation != "constant":
            return None
        return np.frombuffer(node.params, node.dtype).reshape((-1,) if node.is_vector else ())

    def add_broadcast(self, index: int) -> int:
        """Returns a vector: the node itself, or a copy of its scalar in every element."""
        node = self.nodes[index]
        if node.is_vector:
            return index
        return self.add_node(Node("broadcast", (index,), None, node.dtype, True))

    def add_operation(
        self, primitive: Primitive, operands: Sequence[int], dtype: Any, **params: Any
    ) -> int:
        """Applies an element-wise primitive. Scalar operands are broadcast to vector ones."""
        constants = [self.get_constant(index) for index in operands]
        if primitive is lax.select_n_p:
            if operands[1] == operands[2]:
                return operands[1]
            if constants[0] is not None and constants[0].ndim == 0:
                return operands[1 + int(constants[0])]
        if primitive.name in _FOLDED and all(x is not None for x in constants):
            with np.errstate(all="ignore"):
                return self.add_constant(_FOLDED[primitive.name](*constants).astype(dtype))
        is_vector = any(self.nodes[index].is_vector for index in operands)
        arguments = tuple(map(self.add_broadcast, operands) if is_vector else operands)
        return self.add_node(Node(primitive, arguments, tuple(params.items()), dtype, is_vector))

    def find_dependencies(self, outputs: Iterable[int], known: Collection[int] = ()) -> list[int]:
        """Returns, in order, the nodes that compute `outputs` from the `known` ones."""
        found: set[int] = set()
        pending = list(outputs)
        while pending:
            if (index := pending.pop()) not in found and index not in known:
                found.add(index)
                pending += self.nodes[index].operands
        return sorted(found)

    def find_invariants(self, outputs: Sequence[int], varying: Iterable[int]) -> list[int]:
        """Returns the nodes that a loop body uses directly, and that no `varying` input changes."""
        varying, used = set(varying), set(outputs)
        for index in self.find_dependencies(outputs):
            if varying.intersection(operands := self.nodes[index].operands):
                varying.add(index)
                used.update(operands)
        return sorted(used - varying)

    def evaluate_nodes(self, outputs: Sequence[int], known: dict[int, Any], target: Target) -> list:
        values = dict(known)
        for index in self.find_dependencies(outputs, known):
            values[index] = self._evaluate_node(index, values, target)
        return [values[index] for index in outputs]

    def _evaluate_node(self, index: int, values: dict[int, Any], target: Target) -> Any:
        operation, operand_indices, params, _, _ = self.nodes[index]
        operands = [values[i] for i in operand_indices]
        if isinstance(operation, Primitive):
            return target.apply_primitive(operation, operands, dict(params))
        if (constant := self.get_constant(index)) is not None:
            return target.make_constant(constant)
        if operation == "broadcast":
            return target.broadcast_scalar(*operands)
        if operation == "reduce":
            return target.reduce_vector(params, *operands)
        if operation == "item":
            return operands[0][params]

        def run_iteration(_: Array, carry: list[Array]) -> list[Array]:
            inputs = dict(zip(params.inputs, carry, strict=True))
            return self.evaluate_nodes(params.outputs, values | inputs, target)

        return lax.fori_loop(0, params.length, run_iteration, operands[: len(params.inputs)])
