"""ONNX Runtime, loaded late and set up to leave the processor alone between batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.errors import StillwellError


def load_graph(graph: bytes, *outputs: str) -> Callable[..., list[Array]]:
    """A function from the graph's inputs, by name, to the chosen outputs."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    with _blaming_the_model():
        session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def run(**inputs: Array) -> list[Array]:
        with _blaming_the_model():
            return session.run(outputs, inputs)

    return run


def check_output(output: Array, *shape: int) -> None:
    if not isinstance(output, np.ndarray) or output.shape != shape or output.dtype != np.float32:
        raise StillwellError("the model is damaged: an ONNX graph does not fit its arrays")


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's have no narrower base
        raise StillwellError(f"the model is damaged: ONNX: {str(error)[:200]}") from None
