"""Finding the layers of a BERT-like encoder in its exported graph."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from gatecal.base.arrays import Floats
from gatecal.base.digests import Json
from gatecal.encoders.onnx.graph import Graph

# These have BERT's layers. They differ in their embeddings, which stay as they were exported.
_FAMILIES = {"bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta"}
_LINEARS_IN_A_LAYER = 6


class Linear(NamedTuple):
    node: NodeProto
    weights: Floats  # inputs by outputs
    bias: Floats


class Norm(NamedTuple):
    node: NodeProto  # the one that gives its result
    gain: Floats
    bias: Floats


class Layer(NamedTuple):
    projections: list[Linear]  # of the queries, the keys and the values
    attention_output: Linear
    attention_norm: Norm
    expansion: Linear
    contraction: Linear
    norm: Norm


class Stack(NamedTuple):
    embeddings: str
    layers: list[Layer]
    heads: int
    epsilon: float
    position_bias: str | None  # MPNet adds it to the attention scores of each layer


def linears_in(graph: Graph) -> Iterator[Linear]:
    """Yield each product with a float32 matrix of weights."""
    for node in graph.nodes:
        weights = graph.value(node.input[1]) if node.op_type == "MatMul" else None
        if weights is not None and weights.ndim == 2 and weights.dtype == np.float32:
            _, bias = _applied(graph, node, "Add")
            yield Linear(node, weights, np.zeros_like(weights[0]) if bias is None else bias)


def stack_in(graph: Graph, config: Json) -> Stack | None:
    """Return None for another architecture, or for an export that has another form."""
    is_like_bert = (
        config.get("model_type") in _FAMILIES
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and not config.get("auto_map")
    )
    depth = config.get("num_hidden_layers") or config.get("n_layers") or 0
    heads = config.get("num_attention_heads", config.get("n_heads"))
    linears = list(linears_in(graph)) if is_like_bert else []
    norms = list(_norms_in(graph))
    softmaxes = [node for node in graph.nodes if node.op_type == "Softmax"]
    if not (heads and 0 < depth == len(linears) // _LINEARS_IN_A_LAYER == len(softmaxes) and len(norms) > 2 * depth):
        return None
    layers = []
    for number, softmax in enumerate(softmaxes):
        own = linears[number * _LINEARS_IN_A_LAYER :]
        projections = _projections(graph, softmax, own[:3])
        if not projections or any(one.node.input[0] != norms[2 * number].node.output[0] for one in projections):
            return None
        layers.append(Layer(projections, own[3], norms[2 * number + 1], own[4], own[5], norms[2 * number + 2]))
    bias = _position_bias(graph, softmaxes[0]) if config["model_type"] == "mpnet" else None
    return Stack(norms[0].node.output[0], layers, heads, config.get("layer_norm_eps", 1e-12), bias)


def _applied(graph: Graph, node: NodeProto, operator: str) -> tuple[NodeProto, Floats | None]:
    """Return the node that applies a vector of weights to this one's output, and that vector."""
    for reader in graph.readers(node.output[0]):
        for value in map(graph.value, reader.input if reader.op_type == operator else ()):
            if value is not None and value.ndim == 1 and value.size > 1:
                return reader, value
    return node, None


def _norms_in(graph: Graph) -> Iterator[Norm]:
    """Before operator set 17, a layer norm is spelled out, and ends in Div, Mul and Add."""
    for node in graph.nodes:
        if node.op_type == "LayerNormalization" and len(node.input) == 3:
            last = node
            gain, bias = map(graph.value, node.input[1:])
        elif node.op_type == "Div":
            scaling, gain = _applied(graph, node, "Mul")
            last, bias = _applied(graph, scaling, "Add")
        else:
            continue
        if gain is not None and bias is not None:
            yield Norm(last, gain, bias)


def _is_product(node: NodeProto) -> bool:
    return node.op_type == "MatMul"


def _projections(graph: Graph, softmax: NodeProto, linears: list[Linear]) -> list[Linear]:
    """Tell queries, keys and values apart, which exporters write in any order."""

    def source(name: str) -> list[Linear]:
        adding = graph.upstream(name, lambda node: node.op_type in ("Add", "MatMul"))
        return [one for one in linears if adding and one.node.output[0] in (*adding.input, *adding.output)]

    scores = graph.upstream(softmax.input[0], _is_product)
    found = [one for name in (scores.input if scores else ()) for one in source(name)]
    values = [one for one in linears if not any(one is other for other in found)]
    return found + values if len(found) == 2 and len(values) == 1 else []


def _position_bias(graph: Graph, softmax: NodeProto) -> str | None:
    def follows_the_scaling(node: NodeProto) -> bool:
        return node.op_type == "Add" and graph.makers[node.input[0]].op_type != "Add"

    adding = graph.upstream(softmax.input[0], follows_the_scaling)
    return adding.input[1] if adding else None
