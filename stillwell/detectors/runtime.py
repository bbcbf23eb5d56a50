"""ONNX Runtime, loaded late and set up to leave the processor alone between batches."""

from collections.abc import Callable

from stillwell.core.batches import Array


def load_graph(graph: bytes, *outputs: str) -> Callable[..., list[Array]]:
    """A function from the graph's inputs, by name, to the chosen outputs."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda **inputs: session.run(outputs, inputs)
