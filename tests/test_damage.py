"""A damaged model, message or checkpoint is refused, or else runs."""

import shutil

import damage
import numpy as np
import pytest

from stillwell.cli.main import run
from stillwell.core.errors import StillwellError
from stillwell.core.model import Model
from stillwell.core.sparse import pack
from stillwell.detectors.replay import Noisy
from stillwell.detectors.soundness import check_arrays, load_model
from stillwell.ingest.formats import DamageError
from stillwell.sensor.pipeline import Sensor
from stillwell.sensor.worker import restored


@pytest.mark.parametrize(
    ("target", "learned", "attempts"),
    [
        (damage.Folders, "model_folder", 120),
        (damage.Folders, "table_model", 60),
        (damage.Messages, "model_folder", 400),
        (damage.States, "table_model", 600),
        (damage.Checkpoints, "model_folder", 30),
        (damage.CentralCheckpoints, "table_model", 60),
    ],
)
def test_damage_is_refused_or_harmless(target, learned, attempts, request, tmp_path):
    found = damage.outcomes(target(request.getfixturevalue(learned), tmp_path), range(attempts))
    assert found.keys() == {"refused", "ran"}


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("Predictors.experts", "root", 10**6),
        ("Predictors.experts", "signal", 33),
        ("Predictors.nodes", "skip", 0),
        ("Predictors.nodes", "skip", 10**6),
        ("Predictors.nodes", "n_guards", 200),
        ("Predictors.terms", "column", 34 * 8),
        ("Layout.traits", "owner", 5),
        ("Layout.devices", ..., 1),
        ("Codebook.n_clusters", ..., 16),
        ("Surrogate.starts", ..., 79),
    ],
)
def test_an_index_that_a_kernel_would_follow_is_refused_at_load(
    model, tmp_path, capsys, name, field, value
):
    model.arrays[name][field] = value
    model.save(tmp_path / "model")
    assert run(["detect", "unread.pcap", "-m", str(tmp_path / "model")]) == 2
    assert f"is damaged: arrays.npz: {name}" in capsys.readouterr().err


def test_a_model_with_no_noisy_signal_is_sound(model):
    """`learn` then gives it empty arrays of integers."""
    model.put(Noisy(*np.zeros((3, 0), int)))
    check_arrays(model)


def test_a_graph_of_another_plant_is_refused(model, table_model):
    model.graphs["gru"] = Model.load(table_model).graphs["gru"]
    with pytest.raises(StillwellError, match="the model is damaged"):
        Sensor(model)


@pytest.mark.parametrize(
    ("target", "learned", "name", "array"),
    [
        (damage.Checkpoints, "model_folder", "0._decoder._clock.data", np.zeros((1, 0), np.uint8)),
        (damage.CentralCheckpoints, "table_model", "_lineup.reached", np.array([b"1", b"2"])),
    ],
    ids=["sites", "centre"],
)
def test_a_checkpoints_part_of_free_size_keeps_its_type(
    target, learned, name, array, request, tmp_path
):
    target = target(request.getfixturevalue(learned), tmp_path)
    restored(target.make, target.checkpoint)
    with pytest.raises(DamageError, match="of another type"):
        restored(target.make, pack(target.state | {name: array}))


def test_an_array_is_never_unpickled(model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / "arrays.npz").write_bytes(damage.as_npz({"Layout.names": np.array([{}])}))
    damage.reseal(folder)
    with pytest.raises(StillwellError, match=r"Layout\.names\.npy is not of the size"):
        load_model(folder)
