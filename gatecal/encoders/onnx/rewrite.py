"""Rewriting a float32 graph so that it multiplies 8-bit matrices.

Each token has a scale of its own, and sums of integers are exact. So a text's bits do not depend on its batch.
The weights are rounded one by one, with no sum of floats, so every machine writes the same graph.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.encoders.onnx import packing
from gatecal.encoders.onnx.graph import Graph
from gatecal.encoders.onnx.layers import Linear, Norm, Stack, linears_in, stack_in

# Without VNNI, a processor adds two products in 16 bits. 2 * 255 * 64 fits there, and 2 * 255 * 65 does not.
WEIGHT_STEPS = 64
_OLDEST_OPSET = 11
_GELU_FLOOR = 0.17  # GELU gives nothing below minus this
_GELU_ZERO = 24  # so few of the 256 steps are needed below zero
_TINY = 1e-20
_LARGE_TABLE = 2**20


class UnsuitableError(Exception):
    """It says why a graph cannot be rewritten."""


class _Rows(NamedTuple):
    """These are the names of a matrix in 8 bits, of each row's scale, and of the step that stands for zero."""

    steps: str
    scales: str
    zero: str


def rewritten(weights: Path, config: Json) -> bytes:
    graph = Graph(_loaded(weights))
    if graph.opset < _OLDEST_OPSET:
        raise UnsuitableError(f"its operator set is {graph.opset}, and {_OLDEST_OPSET} is the oldest that can")
    if stack := stack_in(graph, config):
        _replace_stack(graph, stack)
    elif linears := list(linears_in(graph)):
        _replace_products(graph, linears)
    else:
        raise UnsuitableError("it multiplies by no float32 matrix, as when it is quantised already")
    _halve_tables(graph)
    return graph.serialized()


def _loaded(weights: Path) -> onnx.ModelProto:
    """The library's own reader of external data refuses links, of which the hub's cache is made."""
    model = onnx.load(weights, load_external_data=False)
    constants = [attribute.t for node in model.graph.node for attribute in node.attribute]
    for tensor in filter(onnx.external_data_helper.uses_external_data, [*model.graph.initializer, *constants]):
        place = onnx.external_data_helper.ExternalDataInfo(tensor)
        if Path(place.location).is_absolute() or ".." in Path(place.location).parts:
            raise UnsuitableError(f"it keeps weights outside its folder, in {place.location}")
        with (weights.parent / place.location).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length or -1)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def _quantized(graph: Graph, rows: str, is_gelu: bool = False) -> _Rows:
    zero = _GELU_ZERO if is_gelu else 128
    peaks = graph.row_maxima(rows if is_gelu else graph.add("Abs", rows))
    least = graph.constant(_GELU_FLOOR / zero if is_gelu else _TINY)
    scales = graph.add("Max", graph.add("Mul", peaks, graph.constant(1 / (255 - zero))), least)
    zeros = graph.add("Expand", zero_point := graph.constant(zero, np.uint8), graph.add("Shape", scales))
    return _Rows(graph.add("QuantizeLinear", rows, scales, zeros, axis=0), graph.reshaped(scales, -1, 1), zero_point)


def _product(graph: Graph, rows: _Rows, weights: Floats) -> str:
    scales = np.maximum(np.abs(weights).max(axis=0), np.float32(_TINY)) / np.float32(WEIGHT_STEPS)
    steps = graph.constant(np.rint(weights / scales), np.int8)
    return graph.add("MatMulIntegerToFloat", rows.steps, steps, rows.scales, graph.constant(scales), rows.zero)


def _replace_products(graph: Graph, linears: list[Linear]) -> None:
    """Any graph can take this. Products with one input share its quantisation."""
    shared = dict[str, _Rows]()
    for linear in linears:
        source = linear.node.input[0]
        inputs, outputs = linear.weights.shape
        if source not in shared:
            shared[source] = _quantized(graph, graph.reshaped(source, -1, inputs))
        result = _product(graph, shared[source], linear.weights)
        leading = graph.add("Slice", graph.add("Shape", source), *(graph.constant([at], np.int64) for at in (0, -1)))
        graph.add("Reshape", result, graph.add("Concat", leading, graph.constant([outputs], np.int64), axis=0))
        graph.replace(linear.node)


def _replace_stack(graph: Graph, stack: Stack) -> None:
    """Write the layers anew, with fused operators, for the tokens of all texts as the rows of one matrix."""

    def added_and_normed(rows: _Rows, linear: Linear, residual: str, norm: Norm) -> str:
        vectors = map(graph.constant, (norm.gain, norm.bias, linear.bias))
        result = _product(graph, rows, linear.weights)
        return graph.add("SkipLayerNormalization", result, residual, *vectors, epsilon=float(stack.epsilon))

    for name, shape in packing.INPUTS.items():
        graph.input(name, *shape)
    width = len(stack.layers[0].norm.gain)
    hidden = graph.add("Gather", graph.reshaped(stack.embeddings, -1, width), packing.TOKENS)
    for layer in stack.layers:
        weights = np.hstack([one.weights for one in layer.projections])
        bias = np.concatenate([one.bias for one in layer.projections])
        context = _attention(graph, stack, _product(graph, _quantized(graph, hidden), weights), bias)
        hidden = added_and_normed(_quantized(graph, context), layer.attention_output, hidden, layer.attention_norm)
        wide = _product(graph, _quantized(graph, hidden), layer.expansion.weights)
        active = graph.add("BiasGelu", wide, graph.constant(layer.expansion.bias))
        hidden = added_and_normed(_quantized(graph, active, is_gelu=True), layer.contraction, hidden, layer.norm)
    graph.add("Gather", hidden, packing.PLACES)
    graph.replace(stack.layers[-1].norm.node)


def _attention(graph: Graph, stack: Stack, projected: str, bias: Floats) -> str:
    """Loop over the groups of texts of one length. Attention then sees no padding, which could change its sums."""
    width = len(bias) // 3
    first = len(graph.added)
    turn, goes_on, earlier = (graph.new_name() for _ in range(3))
    start, end, shape = (graph.add("Gather", name, turn) for name in (packing.STARTS, packing.ENDS, packing.SHAPES))
    texts = graph.add("Reshape", graph.add("Slice", projected, start, end), shape)
    parts = graph.add_several(3, "Split", texts, axis=2, **({"num_outputs": 3} if graph.opset >= 18 else {}))
    optional = ["", _cut_to_length(graph, stack.position_bias, shape)] if stack.position_bias else []
    context = graph.add("MultiHeadAttention", *parts, graph.constant(bias), *optional, num_heads=stack.heads)
    so_far = graph.add("Concat", earlier, graph.reshaped(context, -1, width), axis=0)
    still_goes_on = graph.add("Identity", goes_on)
    typed = helper.make_tensor_value_info
    body = helper.make_graph(
        graph.added[first:],
        "attention",
        [typed(turn, TensorProto.INT64, []), typed(goes_on, TensorProto.BOOL, []), _matrix(earlier, width)],
        [typed(still_goes_on, TensorProto.BOOL, []), _matrix(so_far, width)],
    )
    del graph.added[first:]
    return graph.add("Loop", packing.GROUPS, "", graph.constant(np.empty((0, width))), body=body)


def _matrix(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])


def _cut_to_length(graph: Graph, bias: str, shape: str) -> str:
    """Return the position bias of one text of the group's length."""
    length = graph.add("Gather", shape, graph.constant([1, 1], np.int64))
    ends = graph.add("Concat", graph.constant([1], np.int64), length, axis=0)
    return graph.add("Slice", bias, graph.constant([0, 0, 0], np.int64), ends, graph.constant([0, 2, 3], np.int64))


def _halve_tables(graph: Graph) -> None:
    """The words' embeddings would be most of the file. In float16 they lose far less than the products do."""
    for node in [node for node in graph.nodes if node.op_type == "Gather"]:
        table = graph.value(node.input[0])
        if table is not None and table.dtype == np.float32 and table.size >= _LARGE_TABLE:
            axis = node.attribute[0].i if node.attribute else 0
            rows = graph.add("Gather", graph.constant(table, np.float16), node.input[1], axis=axis)
            graph.add("Cast", rows, to=TensorProto.FLOAT)
            graph.replace(node)
