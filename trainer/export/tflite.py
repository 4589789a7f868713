"""Writes a .tflite file with LiteRT's schema classes, so that TensorFlow is not needed.

Weights are stored as int8 with a scale per output and converted by DEQUANTIZE; arithmetic is in
float32. Quantised activations would clip an input far outside the training range, and
tflite-runtime 2.14 silently miscomputes dense layers that take per-channel int8 weights directly.
"""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

Operator = schema.BuiltinOperator
Options = schema.BuiltinOptions

SCHEMA_VERSION = 3
PER_CHANNEL_DEQUANTIZE = 5  # the first version of the operator with a scale per channel
ALIGNMENT = 16  # the runtime reads constants in place with vector instructions


@dataclass(frozen=True)
class Tensor:
    """A value in a graph: `width` numbers for each row of the batch."""

    index: int
    width: int


def quantise(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers [in, out] and scales [out] whose product is nearest to the weights.

    >>> quantise(np.array([[127.0], [-31.6]]))
    (array([[127],
           [-32]], dtype=int8), array([1.], dtype=float32))
    """
    scales = (np.abs(weights).max(axis=0) / 127).astype(np.float32)
    scales = np.maximum(scales, np.finfo(np.float32).tiny)
    return np.rint(weights / scales).astype(np.int8), scales


class Graph:
    """A function from float32 [rows, inputs] to float32 [rows, outputs], for any number of rows.

    >>> from edge.engine.runtime import Model
    >>> graph = Graph(inputs=2)
    >>> total = graph.dense(graph.input, np.ones((2, 1)), np.array([0.5]))
    >>> Model(graph.finish(total))(np.array([[1.0, 2.0]]))
    array([[3.5]], dtype=float32)
    """

    def __init__(self, inputs: int) -> None:
        self._buffers = [_Buffer(b"")]  # the format reserves the first buffer for "no data"
        self._tensors: list[schema.TensorT] = []
        self._operators: list[schema.OperatorT] = []
        self._codes: list[int] = []
        self.input = self._batched(inputs)

    def constant(self, values: ArrayLike) -> Tensor:
        """A float32 number or vector, to be added to or multiplied with every row."""
        vector = _finite(values).reshape(-1)
        return Tensor(self._stored(vector.astype("<f4"), schema.TensorType.FLOAT32), len(vector))

    def dense(
        self, x: Tensor, weights: ArrayLike, bias: ArrayLike, relu: bool = False, terms: int = 1
    ) -> Tensor:
        """`x @ weights + bias`, with weights [in, out] stored as a sum of `terms` int8 matrices.

        One term is exact to 1/254 of an output's largest weight. That is too coarse where large
        weights cancel, as on collinear inputs; each further term is 254 times finer.
        """
        remainder = _finite(weights)
        inputs, outputs = remainder.shape
        if inputs != x.width:
            raise ValueError(f"weights for {inputs} inputs were given {x.width}")
        offset = self.constant(np.broadcast_to(bias, outputs))
        total = None
        for term in range(terms):
            whole, scales = quantise(remainder)
            remainder = remainder - whole * scales.astype(np.float64)
            last = term == terms - 1
            options = schema.FullyConnectedOptionsT()
            if relu and terms == 1:
                options.fusedActivationFunction = schema.ActivationFunctionType.RELU
            operands = [x.index, self._widened(whole, scales), offset.index if last else -1]
            part = self._apply(Operator.FULLY_CONNECTED, operands, outputs, options)
            total = part if total is None else self.add(total, part, relu=relu and last)
        assert total is not None
        return total

    def add(self, a: Tensor, b: Tensor, relu: bool = False) -> Tensor:
        options = schema.AddOptionsT()
        if relu:
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        return self._apply(Operator.ADD, [a.index, b.index], max(a.width, b.width), options)

    def mul(self, a: Tensor, b: Tensor) -> Tensor:
        options = schema.MulOptionsT()
        return self._apply(Operator.MUL, [a.index, b.index], max(a.width, b.width), options)

    def exp(self, x: Tensor) -> Tensor:
        return self._apply(Operator.EXP, [x.index], x.width)

    def finish(self, output: Tensor) -> bytes:
        """The file's content. The same calls always give the same bytes."""
        graph = schema.SubGraphT()
        graph.tensors, graph.operators = self._tensors, self._operators
        graph.inputs, graph.outputs = [self.input.index], [output.index]
        model = schema.ModelT()
        model.version, model.description = SCHEMA_VERSION, "softgauge"
        model.subgraphs, model.buffers = [graph], self._buffers
        model.operatorCodes = [_operator_code(code) for code in self._codes]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, shape: tuple[int, ...], kind: int = schema.TensorType.FLOAT32) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.type, tensor.name = list(shape), kind, f"t{len(self._tensors)}"
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def _batched(self, width: int) -> Tensor:
        index = self._tensor((1, width))
        self._tensors[index].shapeSignature = [-1, width]
        return Tensor(index, width)

    def _stored(self, values: np.ndarray, kind: int) -> int:
        index = self._tensor(values.shape, kind)
        self._tensors[index].buffer = len(self._buffers)
        self._buffers.append(_Buffer(values.tobytes()))
        return index

    def _widened(self, whole: np.ndarray, scales: np.ndarray) -> int:
        stored = self._stored(whole.T, schema.TensorType.INT8)
        parameters = self._tensors[stored].quantization = schema.QuantizationParametersT()
        parameters.scale, parameters.zeroPoint = scales, np.zeros(len(scales), np.int64)
        widened = self._tensor(whole.T.shape)
        self._operator(Operator.DEQUANTIZE, [stored], widened)
        return widened

    def _apply(self, code: int, operands: list[int], width: int, options: object = None) -> Tensor:
        output = self._batched(width)
        self._operator(code, operands, output.index, options)
        return output

    def _operator(self, code: int, inputs: list[int], output: int, options: object = None) -> None:
        if code not in self._codes:
            self._codes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex = self._codes.index(code)
        operator.inputs, operator.outputs = inputs, [output]
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(Options, type(options).__name__.removesuffix("T"))
        self._operators.append(operator)


class _Buffer:
    """Replaces `schema.BufferT`, which does not align its data."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(ALIGNMENT, len(self._content))
        content = builder.CreateByteVector(self._content) if self._content else 0
        schema.BufferStart(builder)
        schema.BufferAddData(builder, content)
        return schema.BufferEnd(builder)


def _operator_code(code: int) -> schema.OperatorCodeT:
    entry = schema.OperatorCodeT()
    entry.builtinCode = entry.deprecatedBuiltinCode = code
    entry.version = PER_CHANNEL_DEQUANTIZE if code == Operator.DEQUANTIZE else 1
    return entry


def _finite(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError("a model's weights must be finite")
    return array
