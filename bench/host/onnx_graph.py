"""Builds an ONNX model, and holds the values of its inputs."""

from collections.abc import Sequence
from typing import Any

import numpy
from onnx import helper, numpy_helper

# The domain of ONNX Runtime's own operators.
FUSED = "com.microsoft"


class Graph:
    """A value is its name, and an array among the operands is a constant. The last result is the output."""

    def __init__(self) -> None:
        self.inputs: dict[str, numpy.ndarray] = {}
        # Other values for some inputs, with which the model runs once before it is timed.
        self.inputs_before: dict[str, numpy.ndarray] = {}
        # Further outputs, each with the input whose memory it shares.
        self.rewritten: dict[str, str] = {}
        self.output = ""
        self.declared: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def input(self, array: numpy.ndarray, is_fixed: bool = True) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = array
        shape = array.shape if is_fixed else [1, *[None] * (array.ndim - 1)]
        self.declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        return name

    def constant(self, array: numpy.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def apply(
        self, operation: str, *operands: str | numpy.ndarray, rewrites: Sequence[str] = (), **attributes: Any
    ) -> str:
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.output = f"value{len(self.nodes)}"
        rewritten = {f"{name}_after": name for name in rewrites}
        self.rewritten |= rewritten
        unused = [f"{self.output}_indices"] if operation == "TopK" else []
        self.nodes.append(helper.make_node(operation, names, [self.output, *rewritten, *unused], **attributes))
        return self.output

    def serialized(self, dtype: numpy.dtype) -> bytes:
        element = helper.np_dtype_to_tensor_dtype(dtype)
        outputs = [helper.make_tensor_value_info(name, element, None) for name in (self.output, *self.rewritten)]
        graph = helper.make_graph(self.nodes, "case", self.declared, outputs, self.constants)
        # By default onnx writes its newest versions, which the runtime may not read yet.
        versions = [helper.make_opsetid("", 23), helper.make_opsetid(FUSED, 1)]
        return bytes(helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString())
