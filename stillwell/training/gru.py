"""A GRU for each device, all trained at once and exported as one ONNX graph."""

from collections import defaultdict

import numpy as np
import torch
from onnx import TensorProto, helper, load_from_string, numpy_helper
from torch import Tensor

from stillwell.core.batches import Array
from stillwell.detectors.gru import HIDDEN, Visits
from stillwell.features.symbols import N_SYMBOLS

_STEPS, _UNROLLED, _LEARNING_RATE, _SMOOTHING = 120, 24, 0.03, 0.002
_MAX_STREAMS, _MIN_STREAMS, _STREAMS_IN_ALL = 16, 4, 512
_OPSET, _IR_VERSION = 17, 8


class Grus(torch.nn.Module):
    """Independent GRUs side by side. The gates are in ONNX's order: update, reset, candidate."""

    def __init__(self, devices: int, random: torch.Generator) -> None:
        super().__init__()

        def weights(*shape: int) -> torch.nn.Parameter:
            return torch.nn.Parameter(torch.randn(devices, *shape, generator=random) / HIDDEN**0.5)

        self.embedding = weights(N_SYMBOLS, 3 * HIDDEN)
        self.recurrence = weights(HIDDEN, 3 * HIDDEN)
        self.head, self.bias = weights(HIDDEN, N_SYMBOLS), weights(1, N_SYMBOLS)

    def forward(self, previous: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """`[device, step, stream]` symbols to `[device, step, stream, symbol]` logits."""
        one_hot = torch.nn.functional.one_hot(previous, N_SYMBOLS).float()
        driven = (one_hot.flatten(1, 2) @ self.embedding).unflatten(1, previous.shape[1:])
        states = []
        for drive in driven.unbind(1):
            drive_gates, drive_candidate = drive.split(2 * HIDDEN, -1)
            gates, candidate = torch.bmm(hidden, self.recurrence).split(2 * HIDDEN, -1)
            update, reset = torch.sigmoid(drive_gates + gates).chunk(2, -1)
            hidden = torch.lerp(torch.tanh(drive_candidate + reset * candidate), hidden, update)
            states.append(hidden)
        logits = torch.cat(states, 1) @ self.head + self.bias
        return logits.unflatten(1, previous.shape[1:]), hidden


def fit_grus(symbols: Array, seed: int) -> Grus:
    """Truncated backpropagation along streams whose state carries on, as the sensor's does."""
    random = torch.Generator().manual_seed(seed)
    sequences = torch.tensor(symbols.T)
    devices, length = sequences.shape
    grus, streams = (
        Grus(devices, random),
        min(max(_STREAMS_IN_ALL // devices, _MIN_STREAMS), _MAX_STREAMS),
    )
    optimiser = torch.optim.AdamW(grus.parameters(), _LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    position = torch.randint(length, (streams,), generator=random)
    hidden = torch.zeros(devices, streams, HIDDEN)
    for _ in range(_STEPS):
        stretch = sequences[:, (position + torch.arange(_UNROLLED + 1)[:, None]) % length]
        logits, hidden = grus(stretch[:, :-1], hidden.detach())
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 2), stretch[:, 1:].flatten(), label_smoothing=_SMOOTHING
        )
        optimiser.zero_grad()
        torch.autograd.backward(loss * devices)
        optimiser.step()
        schedule.step()
        position += _UNROLLED
    return grus


def count_visits(symbols: Array, n_views: int) -> Visits:
    is_entry = np.diff(symbols, axis=0, prepend=-1) != 0
    count = np.zeros((symbols.shape[1], N_SYMBOLS))
    np.add.at(count, (np.nonzero(is_entry)[1], symbols[is_entry]), 1 / n_views)
    return Visits(count)


def export(grus: Grus) -> bytes:
    """`previous` `[device, step]` and `hidden` in; `log_probabilities` and `next_hidden` out."""
    return _graph({name: weights.detach().numpy() for name, weights in grus.named_parameters()})


def joined(parts: list[tuple[bytes, Array]]) -> bytes:
    """One graph of some devices from each of several, which a mask chooses."""
    learned = defaultdict(list)
    for graph, is_chosen in parts:
        stored = {
            t.name: numpy_helper.to_array(t) for t in load_from_string(graph).graph.initializer
        }
        for device in np.flatnonzero(is_chosen):
            learned["embedding"].append(stored[f"W{device}"][0].T)
            learned["recurrence"].append(stored[f"R{device}"][0].T)
            for name in ("head", "bias"):
                learned[name].append(stored[name][device])
    return _graph({name: np.array(weights) for name, weights in learned.items()})


def _graph(learned: dict[str, Array]) -> bytes:
    devices = range(len(learned["head"]))
    constants = {
        "one_hot": np.eye(N_SYMBOLS, dtype=np.float32)[:, None],
        "by_step": np.array([len(devices), -1, HIDDEN]),
        "head": learned["head"],
        "bias": learned["bias"],
    }
    node = helper.make_node
    nodes = [node("Split", ["hidden"], [f"hidden{d}" for d in devices])]
    for d in devices:
        constants[f"device{d}"] = np.array(d)
        constants[f"W{d}"] = learned["embedding"][d].T[None]
        constants[f"R{d}"] = learned["recurrence"][d].T[None]
        nodes += [
            node("Gather", ["previous", f"device{d}"], [f"symbols{d}"]),
            node("Gather", ["one_hot", f"symbols{d}"], [f"input{d}"]),
            node(
                "GRU",
                [f"input{d}", f"W{d}", f"R{d}", "", "", f"hidden{d}"],
                [f"states{d}", f"last{d}"],
                hidden_size=HIDDEN,
                linear_before_reset=1,
            ),
        ]
    nodes += [
        node("Concat", [f"last{d}" for d in devices], ["next_hidden"], axis=0),
        node("Concat", [f"states{d}" for d in devices], ["states"], axis=0),
        node("Reshape", ["states", "by_step"], ["stacked"]),
        node("MatMul", ["stacked", "head"], ["weighed"]),
        node("Add", ["weighed", "bias"], ["logits"]),
        node("LogSoftmax", ["logits"], ["log_probabilities"], axis=-1),
    ]
    tensor, state = helper.make_tensor_value_info, [len(devices), 1, HIDDEN]
    graph = helper.make_graph(
        nodes,
        "gru",
        [
            tensor("previous", TensorProto.INT64, [len(devices), "steps"]),
            tensor("hidden", TensorProto.FLOAT, state),
        ],
        [
            tensor("log_probabilities", TensorProto.FLOAT, [len(devices), "steps", N_SYMBOLS]),
            tensor("next_hidden", TensorProto.FLOAT, state),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION
    ).SerializeToString()
