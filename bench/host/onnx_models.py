"""Single convolutions and ResNet-18 as ONNX models of fixed sizes, whose weights are constants."""

from typing import Any

import numpy
from inputs import RESNET_BLOCKS, ConvolutionLayer, ResNetWeights, seeded
from onnx import TensorProto, helper, numpy_helper

INPUT = "x"


class Graph:
    """A value is its name. The result of the last node is the output."""

    def __init__(self, x: numpy.ndarray) -> None:
        self.x = x
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: numpy.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def apply(self, operation: str, *operands: str | numpy.ndarray, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [result], **attributes))
        return result

    def serialized(self) -> bytes:
        x = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, self.x.shape)
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "case", [x], [y], self.constants)
        # By default onnx writes its newest versions, which the runtime may not read yet.
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return bytes(model.SerializeToString())


def layer_graph(layer: ConvolutionLayer) -> Graph:
    graph = Graph(layer.x)
    operation = "ConvTranspose" if layer.is_transposed else "Conv"
    windows = {"strides": [layer.stride] * 2, "pads": layer.padding * 2, "group": layer.groups}
    graph.apply("Relu", graph.apply(operation, INPUT, layer.weight, layer.bias, **windows))
    return graph


def resnet_graph(batch: int, side: int) -> Graph:
    graph, weights = Graph(seeded(1, batch, 3, side, side)), ResNetWeights()

    def normed_convolution(x: str, inputs: int, outputs: int, kernel: int, stride: int) -> str:
        weight = weights.next_convolution(inputs, outputs, kernel)
        sums = graph.apply("Conv", x, weight, strides=[stride] * 2, pads=[kernel // 2] * 4)
        ones, zeros = numpy.ones(outputs, numpy.float32), numpy.zeros(outputs, numpy.float32)
        return graph.apply("BatchNormalization", sums, ones, zeros, zeros, ones)

    stem = graph.apply("Relu", normed_convolution(INPUT, 3, 64, 7, 2))
    x = graph.apply("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, outputs, stride in RESNET_BLOCKS:
        hidden = graph.apply("Relu", normed_convolution(x, inputs, outputs, 3, stride))
        residual = normed_convolution(hidden, outputs, outputs, 3, 1)
        shortcut = normed_convolution(x, inputs, outputs, 1, stride) if stride > 1 else x
        x = graph.apply("Relu", graph.apply("Add", residual, shortcut))
    means = graph.apply("Flatten", graph.apply("GlobalAveragePool", x))
    graph.apply("Gemm", means, weights.fc_weight, weights.fc_bias, transB=1)
    return graph


def graph_of(name: str, sizes: list[int]) -> Graph:
    return resnet_graph(*sizes) if name == "ResNet-18" else layer_graph(ConvolutionLayer(name, *sizes))
