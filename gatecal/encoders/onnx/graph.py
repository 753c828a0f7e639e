"""Reading and editing an ONNX graph."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = {
    "BiasGelu",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "QuantizeLinear",
    "SkipLayerNormalization",
}
_AXES_AS_INPUT = 18  # the first operator set in which ReduceMax takes them so


class Graph:
    """New nodes gather in `added`, until `replace` puts them in the place of an old one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.added = list[onnx.NodeProto]()
        self.opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self.makers = {name: node for node in self.nodes for name in node.output}
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._numbers = count()

    def value(self, name: str) -> NDArray[Any] | None:
        """Return a tensor that does not depend on the input, or else None."""
        if name in self._weights:
            return numpy_helper.to_array(self._weights[name])
        match self.makers.get(name):
            case onnx.NodeProto(op_type="Constant", attribute=stated) if stated[0].name == "value":
                return numpy_helper.to_array(stated[0].t)
            case onnx.NodeProto(op_type="Identity", input=inputs):
                return self.value(inputs[0])
            case onnx.NodeProto(op_type="Transpose", input=inputs, attribute=stated):
                found = self.value(inputs[0])
                return None if found is None else found.transpose(list(stated[0].ints) if stated else None)
        return None

    def readers(self, name: str) -> list[onnx.NodeProto]:
        return [node for node in self.nodes if name in node.input]

    def upstream(self, name: str, is_wanted: Callable[[onnx.NodeProto], bool]) -> onnx.NodeProto | None:
        """Return the nearest such node on the way back along first inputs."""
        node = self.makers.get(name)
        while node and not is_wanted(node):
            node = self.makers.get(node.input[0]) if node.input else None
        return node

    def new_name(self) -> str:
        return f"int8/{next(self._numbers)}"

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = self.new_name()
        self._weights[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def input(self, name: str, *shape: str | int) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, shape))
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.add_several(1, operator, *inputs, **attributes)[0]

    def add_several(self, outputs: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [self.new_name() for _ in range(outputs)]
        domain = RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else None
        self.added.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        return names

    def row_maxima(self, rows: str) -> str:
        if self.opset < _AXES_AS_INPUT:
            return self.add("ReduceMax", rows, axes=[1], keepdims=0)
        return self.add("ReduceMax", rows, self.constant([1], np.int64), keepdims=0)

    def reshaped(self, tensor: str, *shape: int) -> str:
        return self.add("Reshape", tensor, self.constant(shape, np.int64))

    def replace(self, node: onnx.NodeProto) -> None:
        """The last of the added nodes takes over the output of this one."""
        self.added[-1].output[0] = node.output[0]
        position = next(position for position, other in enumerate(self.nodes) if other is node)
        self.nodes[position : position + 1] = self.added
        self.added = []

    def serialized(self) -> bytes:
        """Return the model without what its outputs no longer need. No library's name or version is in it."""
        old = self.model.graph
        needed = {output.name for output in old.output}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_names_read([node]))
        graph = onnx.GraphProto(
            name="int8",
            node=nodes[::-1],
            input=[entry for entry in old.input if entry.name not in self._weights],
            output=old.output,
            initializer=[tensor for name, tensor in self._weights.items() if name in needed],
        )
        operator_sets = [entry for entry in self.model.opset_import if entry.domain != RUNTIME_DOMAIN]
        model = onnx.ModelProto(
            ir_version=max(self.model.ir_version, 4),  # earlier ones list each weight as an input
            opset_import=[*operator_sets, helper.make_opsetid(RUNTIME_DOMAIN, 1)],
            graph=graph,
            functions=self.model.functions,
        )
        return bytes(model.SerializeToString(deterministic=True))


def _names_read(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _names_read(attribute.g.node)
