import os
import signal

# Before Numba is imported: in the tests, a kernel that reads out of bounds raises IndexError.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import hypothesis
import pytest
import rig
from filelock import FileLock
from support import PACKETS_PER_S, export_text, plant, save, waterworks

from stillwell.cli.main import run
from stillwell.core.model import Model
from stillwell.lab.plant import Plant
from stillwell.lab.testbed import network_rows

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def made_once(tmp_path_factory, name, make):
    """A folder that all the workers of a parallel run share."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "model").exists():
            folder.mkdir(exist_ok=True)
            assert run(["learn", *map(str, make(folder)), "-o", str(folder / "model")]) == 0
    return folder / "model"


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    def make(folder):
        return [save(folder / "clean.pcap", Plant(1, PACKETS_PER_S).run(1200))]

    return made_once(tmp_path_factory, "plant", make)


@pytest.fixture(scope="session")
def clean_pcap(model_folder):
    return model_folder.with_name("clean.pcap")


@pytest.fixture(scope="session")
def brokers():
    with rig.broker() as address:
        yield address


@pytest.fixture(autouse=True)
def _own_signal_handlers():
    """`watch` and `publish` take over some signals when they run within the tests' process."""
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def model(model_folder):
    return Model.load(model_folder)


@pytest.fixture(scope="session")
def table_model(tmp_path_factory):
    """Learned from four days of a historian's table, a row a minute."""

    def make(folder):
        (folder / "clean.csv").write_text(export_text(waterworks(4 * 1440, seed=1)))
        return [folder / "clean.csv"]

    return made_once(tmp_path_factory, "table", make)


@pytest.fixture(scope="session")
def joint_model(tmp_path_factory):
    """Learned from the testbed's network CSV, and a physical table."""

    def make(folder):
        network_rows([plant(400, seed=1)], []).write_csv(folder / "normal.csv")
        (folder / "phy_norm.csv").write_text(export_text(waterworks(400, 1), period_s=1))
        return [folder / "normal.csv", folder / "phy_norm.csv"]

    return made_once(tmp_path_factory, "testbed", make)
