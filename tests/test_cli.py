import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import plant, save, scene, signatures

from stillwell.cli.main import run
from stillwell.core.model import Model
from stillwell.lab import story
from stillwell.lab.attacks import inject, one_write
from stillwell.sensor.settings import Settings
from stillwell.surrogates.marginals import Marginals
from stillwell.training.classifier import fit_classifier

WRITE = "Write from a host that never wrote"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, model_folder):
    """Runs a command in a folder that holds `model` and `attack.pcap`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "model")
    save(Path("attack.pcap"), inject([plant(50)], [one_write(scene(20), 5, 20, 0)]))
    capsys.readouterr()

    def cli(command, status=0):
        assert run(command.split()) == status
        return capsys.readouterr()

    return cli


def refusal(cli, command):
    (line,) = cli(command, status=2).err.splitlines()
    return line


def notable(text):
    return signatures(r for r in map(json.loads, text.splitlines()) if r["alert"]["severity"] <= 2)


def test_detect_writes_alerts_and_windows(cli):
    out, err = cli("detect attack.pcap -m model --windows w.csv --detectors Rules,classifier")
    assert notable(out) == [WRITE]
    assert "1 of severity 1" in err
    rows = list(csv.reader(Path("w.csv").read_text().splitlines()))
    assert rows[0] == ["time", "flagged", "rules", "classifier", "surrogate", "local", "global"]
    assert len(rows) == 51
    assert [row for row in rows if row[1] == "1"] == [["2026-01-01T00:00:20+00:00", *"111000"]]


def test_detect_reads_a_pipe_and_needs_no_training_library(cli):
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'sklearn', 'xgboost', 'onnx']))"
    )
    command = [sys.executable, "-c", f"{blocked}; from stillwell.cli.main import main; main()"]
    done = subprocess.run(
        [*command, "detect", "-", "-m", "model"],
        input=Path("attack.pcap").read_bytes(),
        capture_output=True,
        check=True,
    )
    assert notable(done.stdout) == [WRITE]
    done = subprocess.run(
        [*command, "learn", "attack.pcap", "-o", "new"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "`train` extra" in done.stderr


def test_rules_and_the_surrogate_need_no_onnx_runtime(cli):
    blocked = "import sys; sys.modules['onnxruntime'] = None"
    command = [sys.executable, "-c", f"{blocked}; from stillwell.cli.main import main; main()"]
    arguments = ["detect", "attack.pcap", "-m", "model", "--detectors", "rules,surrogate"]
    done = subprocess.run([*command, *arguments], capture_output=True, check=True)
    assert notable(done.stdout) == [WRITE]
    assert b'["rules", "surrogate"]' in done.stdout


def test_the_published_models_are_chosen_in_stream_yaml(cli):
    save(Path("clean.pcap"), [plant(70, seed=1)])
    Path("stream.yaml").write_text(
        "classifier: bagging\nsurrogate: aml\n"
        "evolution: {population: 20, selection: 5, generations: 2}"
    )
    cli("learn clean.pcap -o published -c stream.yaml")
    assert Model.load(Path("published")).has(Marginals)
    assert "Traffic like a rogue write" in notable(
        cli("detect attack.pcap -m published --detectors classifier,surrogate").out
    )


@pytest.mark.parametrize(
    ("tail", "status", "message"), [(b"\0" * 9, 0, "cut short"), (b"\xff" * 99, 2, "damaged")]
)
def test_a_broken_capture_keeps_its_results(cli, tail, status, message):
    Path("broken.pcap").write_bytes(Path("attack.pcap").read_bytes() + tail)
    out, err = cli("detect broken.pcap -m model", status)
    assert notable(out) == [WRITE]
    assert message in err


def test_inspect(cli):
    report = json.loads(cli("inspect attack.pcap --json").out)
    assert report["packets"] == len(plant(50).records) + 8
    assert report["modbus"]["requests"] == report["modbus"]["responses"] > 2900
    assert "192.0.2.66" in report["devices"][0]["clients"]["write"]
    assert "192.0.2.18 port 502 unit 1" in cli("inspect attack.pcap").out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("detect missing.pcap -m model", "missing.pcap does not exist"),
        ("detect empty -m model", "empty is empty"),
        ("detect bare.pcap -m model", "no packets"),
        ("detect radio.pcap -m model", "link type"),
        ("detect model/baseline.yaml -m model", "not a pcap or pcapng file"),
        ("detect model -m model", "holds no pcap"),
        ("detect attack.pcap", "with -m"),
        ("detect attack.pcap -m nothing", "nothing does not exist"),
        ("detect attack.pcap -m attack.pcap", "is not a model"),
        ("detect attack.pcap -m model --detectors rules,magic", "there is no `magic`"),
        ("detect attack.pcap -m model -o attack.pcap", "is a capture"),
        ("detect attack.pcap -m model -o model/baseline.yaml", "inside the model"),
        ("detect attack.pcap -m model -o no/such/eve.json", "No such file"),
        ("detect attack.pcap -m model -c missing.yaml", "missing.yaml: No such file"),
        ("detect --loudly", "--loudly"),
        ("learn attack.pcap -o new", "too little traffic"),
        ("learn attack.pcap -o .", "is not a model"),
        ("learn attack.pcap -o new --seed -1", "seed"),
        ("demo -o model", "not empty"),
    ],
)
def test_bad_input_gets_one_clear_line(cli, command, cause):
    capture = Path("attack.pcap").read_bytes()
    Path("empty").touch()
    Path("bare.pcap").write_bytes(capture[:24])
    Path("radio.pcap").write_bytes(capture[:20] + b"\x69" + capture[21:])
    assert cause in refusal(cli, command)
    assert Path("attack.pcap").read_bytes() == capture


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("detector: rules", "detector: no such setting"),
        ("false_incidents_per_day: 0", "greater than 0"),
        ("false_incidents_per_day: 0,5", "valid number"),
        ("detectors: [rules", "line 2"),
        ("seed: 1\nseed: 2", "`seed` is given twice"),
        ("- seed", "name: value"),
        ("seed: " + "[" * 50, "nested"),
        ("a: &x [1]\nb: *x", "aliases"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_setting_is_named(cli, text, cause):
    Path("stream.yaml").write_text(text)
    assert cause in refusal(cli, "inspect attack.pcap -c stream.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_the_settings_file(tmp_path, encoding):
    path = tmp_path / "stream.yaml"
    path.write_text("model: m\r\nseed: 5\r\ndetectors: local\r\n", encoding=encoding)
    settings = Settings.load(path, seed=6, model=None)
    assert (settings.model, settings.seed, settings.detectors) == (tmp_path / "m", 6, ("local",))


def test_the_example_settings_are_the_defaults():
    path = Path(__file__).parents[1] / "stream.yaml"
    assert Settings.load(path) == Settings()
    assert all(f"{name}:" in path.read_text() for name in Settings.model_fields)


@pytest.mark.parametrize("name", ["manifest.json", "arrays.npz", "gru.onnx", "classifier.onnx"])
def test_a_damaged_model_is_named(cli, name):
    path = Path("model", name)
    path.write_bytes(
        path.read_bytes().replace(b"1", b"2", 30).replace(b'version": 2', b'version": 1')
    )
    assert f"damaged: {name}" in refusal(cli, "detect attack.pcap -m model")
    path.unlink()
    assert name in refusal(cli, "detect attack.pcap -m model")


def test_a_mistake_in_the_baseline_is_named(cli):
    path = Path("model/baseline.yaml")
    path.write_text(path.read_text().replace("address: 192.0.2.20", "address: 192.0.2.300"))
    assert "hosts: entry 2: address" in refusal(cli, "detect attack.pcap -m model")


def test_the_same_seed_gives_the_same_model_and_the_old_one_is_kept(
    cli, clean_pcap, model_folder, monkeypatch
):
    """This time the library's own predictions are withheld: thresholds come from the export."""
    fit = "stillwell.training.row_models.fit_classifier"
    monkeypatch.setattr(fit, lambda *given: fit_classifier(*given)._replace(predict=None))
    Path("model/notes.txt").write_text("mine")
    assert "judged by the other three" in cli(f"learn {clean_pcap} -o model").err
    assert Path("model.previous/notes.txt").read_text() == "mine"
    for path in model_folder.iterdir():
        assert Path("model", path.name).read_bytes() == path.read_bytes()


def test_the_demo_reports_each_attack_once(cli):
    out = cli("demo -o demo").out
    records = map(json.loads, Path("demo/alerts.json").read_text().splitlines())
    times = [record["timestamp"][11:19] for record in records if record["alert"]["severity"] <= 2]
    assert times == [story.clock_time(event) for event in story.EVENTS]
    assert WRITE in out
    assert WRITE in Path("demo/report.html").read_text()
