"""The cases that are one expression, and the policy, as ONNX models. The weights of a layer are constants."""

from collections.abc import Callable

import numpy
from inputs import seeded
from onnx_graph import Graph


def matrix_graph(name: str, dtype: numpy.dtype, rows: int, columns: int) -> Graph:
    graph = Graph()
    do = graph.apply

    def matrix(seed: int, *sizes: int) -> str:
        return graph.input(seeded(seed, *(sizes or (rows, columns))).astype(dtype))

    def reduce(kind: str, x: str, *axes: int) -> str:
        # Over all axes at once its one running sum drifts further than the contenders may differ.
        return do(f"Reduce{kind}", x, numpy.array(axes)) if axes else do("ReduceSum", reduce(kind, x, 1))

    a, weight, bias = matrix(1), seeded(4, columns), seeded(5, columns)
    forms: dict[str, Callable[[], str]] = {
        "sigmoid(a * b + c)": lambda: do("Sigmoid", do("Add", do("Mul", a, matrix(2)), matrix(3))),
        "a * weight + bias": lambda: do("Add", do("Mul", a, weight), bias),
        "tanh(a * column) + b": lambda: do("Add", do("Tanh", do("Mul", a, matrix(6, rows, 1))), matrix(2)),
        "silu(a) * b": lambda: do("Mul", do("Mul", a, do("Sigmoid", a)), matrix(2)),
        "a + b.t()": lambda: do("Add", a, do("Transpose", matrix(2, columns, rows))),
        "sum(square(a - b))": lambda: reduce("SumSquare", do("Sub", a, matrix(2))),
        "sum(abs(a - b))": lambda: reduce("L1", do("Sub", a, matrix(2))),
        "sum<0>(a)": lambda: reduce("Sum", a, 0),
        "sum<0>(square(a))": lambda: reduce("SumSquare", a, 0),
        "sum<1>(a)": lambda: reduce("Sum", a, 1),
        "sum<1>(a * b)": lambda: reduce("Sum", do("Mul", a, matrix(2)), 1),
        "max<1>(a)": lambda: reduce("Max", a, 1),
        "softmax": lambda: do("Softmax", a),
        "log_softmax": lambda: do("LogSoftmax", a),
        "layer_norm": lambda: do("LayerNormalization", a, weight, bias),
        "rms_norm": lambda: do("RMSNormalization", a, weight),
        "sort(a)": lambda: do("TopK", a, numpy.array([columns]), largest=0),
        "topk(a, 50)": lambda: do("TopK", a, numpy.array([50])),
    }
    forms[name.removesuffix(" written out")]()
    return graph


def product_graph(name: str, dtype: numpy.dtype, *sizes: int) -> Graph:
    graph = Graph()
    *batches, rows, inputs, outputs = sizes
    x = graph.input(seeded(1, *batches, rows, inputs).astype(dtype))
    if "matmul" in name:
        graph.apply("MatMul", x, graph.input(seeded(2, *batches, inputs, outputs, scale=0.1).astype(dtype)))
    else:
        w, b = seeded(2, outputs, inputs, scale=0.1).astype(dtype), seeded(3, outputs).astype(dtype)
        graph.apply("Gelu" if name.startswith("gelu") else "Relu", graph.apply("Gemm", x, w, b, transB=1))
    return graph


def attention_graph(*sizes: int) -> Graph:
    graph = Graph()
    graph.apply("Attention", *(graph.input(seeded(seed, *sizes)) for seed in (1, 2, 3)))
    return graph


def acting_graph(batch: int, inputs: int, hidden: int, outputs: int) -> Graph:
    graph = Graph()
    x = graph.input(seeded(1, batch, inputs))
    for seed, (width, units) in zip((2, 4, 6), ((inputs, hidden), (hidden, hidden), (hidden, outputs)), strict=True):
        x = graph.apply("Tanh", x) if seed > 2 else x
        x = graph.apply("Gemm", x, seeded(seed, units, width, scale=0.3), seeded(seed + 1, units), transB=1)
    return graph
