"""A classifier's ONNX graph: `rows` in and `probabilities` out, whichever library fitted it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stillwell.core.batches import Array
from stillwell.surrogates.tensors import Encoding

_OPSET, _IR_VERSION = 17, 8


def from_sklearn(estimator: Any) -> onnx.ModelProto:
    from skl2onnx import to_onnx  # slow to import, and the default classifier has no need of it

    example = np.zeros((1, estimator.n_features_in_), np.float32)
    return to_onnx(estimator, example, "classifier", options={"zipmap": False}, target_opset=_OPSET)


def wrapped(core: onnx.ModelProto, columns: int, encoding: Encoding | None, places: Array) -> bytes:
    """`core` with the encoding before it, and its classes moved to their `places` after it."""
    node, inner = helper.make_node, onnx.compose.add_prefix(core, "core.").graph
    encoded, constants = inner.input[0].name, {"places": places}
    before = [node("Identity", ["rows"], [encoded])]
    if encoding:
        constants |= {name: values.numpy() for name, values in encoding.named_buffers()}
        before = [
            node("Gather", ["rows", "source"], ["picked"], axis=1),
            node("Equal", ["picked", "centre"], ["is_equal"]),
            node("Cast", ["is_equal"], ["one_hot"], to=TensorProto.FLOAT),
            node("Sub", ["picked", "centre"], ["centred"]),
            node("Div", ["centred", "spread"], ["standardised"]),
            node("Where", ["is_category", "one_hot", "standardised"], [encoded]),
        ]
    graph = helper.make_graph(
        [*before, *inner.node, node("MatMul", ["core.probabilities", "places"], ["probabilities"])],
        "classifier",
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [None, columns])],
        [
            helper.make_tensor_value_info(
                "probabilities", TensorProto.FLOAT, [None, places.shape[1]]
            )
        ],
        [*inner.initializer, *(numpy_helper.from_array(a, name) for name, a in constants.items())],
    )
    opsets = {"": _OPSET} | {one.domain: one.version for one in core.opset_import if one.domain}
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        ir_version=_IR_VERSION,
    ).SerializeToString()
