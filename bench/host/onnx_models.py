"""The cases as ONNX models of fixed sizes, whose weights are constants."""

import numpy
from inputs import RESNET_BLOCKS, ConvolutionLayer, ResNetWeights, seeded
from onnx_graph import Graph
from onnx_language import minilm_graph, smollm2_graph
from onnx_operations import acting_graph, attention_graph, matrix_graph, product_graph


def layer_graph(layer: ConvolutionLayer) -> Graph:
    graph = Graph()
    operation = "ConvTranspose" if layer.is_transposed else "Conv"
    windows = {"strides": [layer.stride] * 2, "pads": layer.padding * 2, "group": layer.groups}
    graph.apply("Relu", graph.apply(operation, graph.input(layer.x), layer.weight, layer.bias, **windows))
    return graph


def resnet_graph(batch: int, side: int) -> Graph:
    graph, weights = Graph(), ResNetWeights()

    def normed_convolution(x: str, inputs: int, outputs: int, kernel: int, stride: int) -> str:
        weight = weights.next_convolution(inputs, outputs, kernel)
        sums = graph.apply("Conv", x, weight, strides=[stride] * 2, pads=[kernel // 2] * 4)
        ones, zeros = numpy.ones(outputs, numpy.float32), numpy.zeros(outputs, numpy.float32)
        return graph.apply("BatchNormalization", sums, ones, zeros, zeros, ones)

    stem = graph.apply("Relu", normed_convolution(graph.input(seeded(1, batch, 3, side, side)), 3, 64, 7, 2))
    x = graph.apply("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, outputs, stride in RESNET_BLOCKS:
        hidden = graph.apply("Relu", normed_convolution(x, inputs, outputs, 3, stride))
        residual = normed_convolution(hidden, outputs, outputs, 3, 1)
        shortcut = normed_convolution(x, inputs, outputs, 1, stride) if stride > 1 else x
        x = graph.apply("Relu", graph.apply("Add", residual, shortcut))
    means = graph.apply("Flatten", graph.apply("GlobalAveragePool", x))
    graph.apply("Gemm", means, weights.fc_weight, weights.fc_bias, transB=1)
    return graph


def graph_of(name: str, precision: str, dtype: numpy.dtype, sizes: list[int]) -> Graph:
    if name.startswith("conv"):
        return layer_graph(ConvolutionLayer(name, *sizes))
    if name.startswith("SmolLM2"):
        return smollm2_graph(precision == "8 bits", name.endswith("token"), *sizes)
    if name == "ResNet-18":
        return resnet_graph(*sizes)
    if name == "MiniLM":
        return minilm_graph(*sizes)
    if name == "attention":
        return attention_graph(*sizes)
    if name == "policy":
        return acting_graph(*sizes)
    return matrix_graph(name, dtype, *sizes) if len(sizes) == 2 else product_graph(name, dtype, *sizes)
