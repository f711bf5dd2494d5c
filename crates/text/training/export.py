"""Writes the trained encoder as an ONNX graph with 8-bit weights. `crates/encoder` runs it.

Each token's numbers are quantised by their own scale, so no sentence affects another in its run.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from network import HEADS, LAYERS, WIDTH, Weights
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# Seven bits, because the 8-bit instructions of older x86 processors overflow with eight.
LARGEST_WEIGHT = 63
FLOAT, INTEGER = TensorProto.FLOAT, TensorProto.INT32
INPUTS: dict[str, tuple[int, list[str | int]]] = {
    "vectors": (FLOAT, ["tokens", WIDTH]),
    "positions": (INTEGER, ["tokens"]),
    "cells": (INTEGER, ["tokens"]),
    "grid": (INTEGER, ["rows", "width"]),
    "filled": (FLOAT, ["rows", "width"]),
}


class Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = {name: weight.detach().numpy().copy() for name, weight in weights.items()}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def step(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [it if isinstance(it, str) else self._constant(it) for it in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def dense(self, x: str, name: str) -> str:
        weight = self.weights[f"{name}.weight"].T
        scales = np.abs(weight).max(0) / LARGEST_WEIGHT
        whole = np.ascontiguousarray(np.round(weight / scales), np.int8)
        largest = self.step("ReduceMax", self.step("Abs", x), np.array([1]))
        largest = self.step("Add", largest, _number(1e-9))
        unit = self.step("Mul", x, self.step("Div", _number(1), largest))
        middle = np.array(128, np.uint8)
        unit = self.step("QuantizeLinear", unit, _number(1 / 127), middle)
        product = self.step("MatMulInteger", unit, whole, middle, np.array(0, np.int8))
        product = self.step("Mul", self.step("Cast", product, to=FLOAT), scales / np.float32(127))
        return self.step("Add", self.step("Mul", product, largest), self.weights[f"{name}.bias"])

    def norm(self, x: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.step("LayerNormalization", x, scale, bias, epsilon=1e-12)

    def attention(self, x: str, mask: str, name: str) -> str:
        for kind in ("weight", "bias"):
            self.weights[f"{name}.{kind}"][:WIDTH] *= (WIDTH // HEADS) ** -0.5
        heads = self.step("Reshape", self.dense(x, name), np.array([0, 3, HEADS, -1]))

        def part(number: int, order: list[int]) -> str:
            own = self.step("Gather", heads, np.array(number), axis=1)
            return self.step("Transpose", self.step("Gather", own, "grid"), perm=order)

        scores = self.step("MatMul", part(0, [0, 2, 1, 3]), part(1, [0, 2, 3, 1]))
        shares = self.step("Softmax", self.step("Add", scores, mask), axis=-1)
        mixed = self.step("MatMul", shares, part(2, [0, 2, 1, 3]))
        mixed = self.step("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.step("Gather", self.step("Reshape", mixed, np.array([-1, WIDTH])), "cells")

    def pooled(self, x: str, mask: str) -> str:
        x, across = self.step("Gather", x, "grid"), np.array([1])
        filled, mask = (self.step("Unsqueeze", it, np.array([2])) for it in ("filled", mask))
        total = self.step("ReduceSum", self.step("Mul", x, filled), across, keepdims=0)
        mean = self.step("Div", total, self.step("ReduceSum", filled, across, keepdims=0))
        largest = self.step("ReduceMax", self.step("Add", x, mask), across, keepdims=0)
        return self.step(
            "Concat", mean, largest, self.step("Gather", x, np.array(0), axis=1), axis=1
        )

    def _constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)


def _number(value: float) -> NDArray[np.float32]:
    return np.array(value, np.float32)


def write(weights: Weights, folder: Path) -> None:
    graph = Graph(weights)
    mask = graph.step("Mul", graph.step("Add", "filled", _number(-1)), _number(1e4))
    by_head = graph.step("Unsqueeze", mask, np.array([1, 2]))
    positions = graph.step("Gather", graph.weights["positions"], "positions")
    x = graph.norm(graph.step("Add", "vectors", positions), "norm")
    for n in range(LAYERS):
        mixed = graph.dense(graph.attention(x, by_head, f"{n}.heads"), f"{n}.mixed")
        x = graph.norm(graph.step("Add", mixed, x), f"{n}.norm1")
        narrow = graph.dense(graph.step("Gelu", graph.dense(x, f"{n}.wide")), f"{n}.narrow")
        x = graph.norm(graph.step("Add", narrow, x), f"{n}.norm2")
    logits = graph.step("MatMul", graph.pooled(x, mask), graph.weights["logits.weight"].T.copy())
    graph.step("Add", logits, graph.weights["logits.bias"])
    graph.nodes[-1].output[0] = "logits"
    inputs = [helper.make_tensor_value_info(name, *form) for name, form in INPUTS.items()]
    outputs = [helper.make_tensor_value_info("logits", FLOAT, ["rows", 3])]
    whole = helper.make_graph(graph.nodes, "encoder", inputs, outputs, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 20)])
    (folder / "layers.data").unlink(missing_ok=True)
    onnx.save(model, folder / "network.onnx", save_as_external_data=True, location="layers.data")
    (folder / "layers.data").chmod(0o644)
