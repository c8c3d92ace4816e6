"""Runs the cases that have convolutions in ONNX Runtime, for with_onnx_runtime.cpp."""

import functools

import numpy
from serving import Peer, Run, serve

try:
    import onnxruntime
    from onnx_models import INPUT, graph_of
except ModuleNotFoundError:
    onnxruntime = None


def describe() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}" if onnxruntime else ""


def aligned(array: numpy.ndarray) -> "onnxruntime.OrtValue":
    """A copy in the runtime's own memory, which starts at a cache line as NumPy's does not."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type)
    value.update_inplace(array)
    return value


def prepare(_mode: str, threads: int, name: str, sizes: list[int]) -> Run:
    graph = graph_of(name, sizes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(graph.serialized(), options, providers=["CPUExecutionProvider"])

    # With its input and output bound, a run neither converts the one nor allocates the other.
    output = session.get_outputs()[0]
    x, y = aligned(graph.x), aligned(numpy.zeros(output.shape, numpy.float32))
    binding = session.io_binding()
    binding.bind_ortvalue_input(INPUT, x)
    binding.bind_ortvalue_output(output.name, y)
    step = functools.partial(session.run_with_iobinding, binding)

    def result() -> numpy.ndarray:
        step()
        return y.numpy()

    return Run(step, result)


if __name__ == "__main__":
    serve(Peer(describe, prepare))
