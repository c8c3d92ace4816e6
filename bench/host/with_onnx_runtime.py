"""Runs the cases that train nothing in ONNX Runtime, for with_servers.cpp."""

import functools

import numpy
from inputs import split_precision
from serving import Peer, Run, serve

try:
    import onnxruntime
    from onnx_models import graph_of
except ModuleNotFoundError:
    onnxruntime = None


def describe() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}" if onnxruntime else ""


def aligned(array: numpy.ndarray) -> "onnxruntime.OrtValue":
    """A copy in the runtime's own memory, which starts at a cache line as NumPy's does not."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type)
    value.update_inplace(numpy.array(array, order="C"))
    return value


def prepare(_mode: str, threads: int, name: str, sizes: list[int]) -> Run:
    formula, precision = split_precision(name)
    dtype = numpy.dtype("f8" if precision == "double" else "f4")
    graph = graph_of(formula, precision, dtype, sizes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(graph.serialized(dtype), options, providers=["CPUExecutionProvider"])

    # With its input and output bound, a run neither converts the one nor allocates the other.
    inputs = {name: aligned(array) for name, array in graph.inputs.items()}
    y = aligned(session.run([graph.output], graph.inputs)[0])
    binding = session.io_binding()
    binding.bind_ortvalue_output(graph.output, y)
    for name, shared in graph.rewritten.items():
        binding.bind_ortvalue_output(name, inputs[shared])
    for values in inputs | {name: aligned(array) for name, array in graph.inputs_before.items()}, inputs:
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        session.run_with_iobinding(binding)
    step = functools.partial(session.run_with_iobinding, binding)

    def result(_bound: object = inputs) -> numpy.ndarray:  # The binding does not keep its inputs alive.
        step()
        return y.numpy().astype(numpy.float32)

    return Run(step, result)


if __name__ == "__main__":
    serve(Peer(describe, prepare))
