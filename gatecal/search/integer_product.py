"""Exact products of 8-bit matrices, by ONNX Runtime. NumPy and FAISS have no fast one.

The graph has one node. It is written here in Protocol Buffers' wire format, since a service has no `onnx` package.
"""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

# Without VNNI, a processor adds two products in 16 bits. So the rows have 7 bits, and 2 * 127 * 127 still fits.
LARGEST_IN_A_ROW = 63
LARGEST_IN_THE_MATRIX = 127

_ZERO_POINT = 64
_UINT8 = 2
_INT8 = 3
_INT32 = 6


class IntegerProduct:
    """It multiplies rows by one matrix, on the caller's thread."""

    def __init__(self, matrix: NDArray[np.int8]) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(_model(matrix), options, providers=["CPUExecutionProvider"])

    def of(self, rows: NDArray[Any]) -> NDArray[np.int32]:
        """Return `rows @ matrix`. The rows hold whole numbers."""
        product: NDArray[np.int32] = self._session.run(["product"], {"rows": (rows + _ZERO_POINT).astype(np.uint8)})[0]
        return product


def _model(matrix: NDArray[np.int8]) -> bytes:
    """The fields' numbers are those of onnx.proto."""
    node = _message(input=(1, b"rows", b"matrix", b"zero"), output=(2, b"product"), op_type=(4, b"MatMulInteger"))
    constants = (_tensor(b"matrix", _INT8, matrix), _tensor(b"zero", _UINT8, np.array(_ZERO_POINT, np.uint8)))
    graph = _message(
        node=(1, node),
        name=(2, b"product"),
        initializer=(5, *constants),
        input=(11, _value(b"rows", _UINT8)),
        output=(12, _value(b"product", _INT32)),
    )
    return _message(ir_version=(1, 8), graph=(7, graph), opset_import=(8, _message(version=(2, 17))))


def _tensor(name: bytes, data_type: int, array: NDArray[Any]) -> bytes:
    return _message(dims=(1, *array.shape), data_type=(2, data_type), name=(8, name), raw_data=(9, array.tobytes()))


def _value(name: bytes, data_type: int) -> bytes:
    return _message(name=(1, name), type=(2, _message(tensor_type=(1, _message(elem_type=(1, data_type))))))


def _message(**fields: tuple[Any, ...]) -> bytes:
    """Each field is its number, followed by its values."""
    parts = []
    for number, *values in fields.values():
        for value in values:
            if isinstance(value, bytes):
                parts += [_varint(number << 3 | 2), _varint(len(value)), value]
            else:
                parts += [_varint(number << 3), _varint(value)]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
