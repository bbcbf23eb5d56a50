import os

# Before Numba is imported: in the tests, a kernel that reads out of bounds raises IndexError.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import hypothesis
import pytest
from support import PACKETS_PER_S, export_text, save, waterworks

from stillwell.cli.main import run
from stillwell.core.model import Model
from stillwell.lab.plant import Plant

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def clean_pcap(tmp_path_factory):
    return save(tmp_path_factory.mktemp("clean") / "clean.pcap", Plant(1, PACKETS_PER_S).run(1200))


@pytest.fixture(scope="session")
def model_folder(clean_pcap):
    folder = clean_pcap.with_name("model")
    assert run(["learn", str(clean_pcap), "-o", str(folder)]) == 0
    return folder


@pytest.fixture
def model(model_folder):
    return Model.load(model_folder)


@pytest.fixture(scope="session")
def table_model(tmp_path_factory):
    """Learned from four days of a historian's table, a row a minute."""
    table = tmp_path_factory.mktemp("table") / "clean.csv"
    table.write_text(export_text(waterworks(4 * 1440, seed=1)))
    assert run(["learn", str(table), "-o", str(table.with_name("model"))]) == 0
    return table.with_name("model")
