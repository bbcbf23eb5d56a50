"""Each `stillwell` command and Python example in the code blocks of the README and docs/ is run.

A page's commands run in order, in one folder that holds the files that the pages speak of.
"""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import pytest
import rig
from rig import Running, alerts_in
from support import START_S, export_text, plant, save, scene, told, waterworks

from stillwell.cli import learn
from stillwell.cli.main import run
from stillwell.core.events import Event
from stillwell.core.model import Model
from stillwell.lab import attacks
from stillwell.lab.testbed import network_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INCIDENT, BROKER, WRITE = "5b50ca98", "kafka:9092", "set coil 9 "
# What a page's examples print. The output plugin of extending.md runs in test_outputs.py.
PRINTS = {"extending.md": "set coil 20", "surrogates.md": r"\A(1\.0|0\.99|0\.98)"}


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Without `sudo`, and in each place where the shell would take `stillwell` for a program."""
    text = "".join(code for language, code in blocks(page) if language != "python")
    for line in text.replace("\\\n", " ").splitlines():
        if re.search(r"(^|[$|&;(]|sudo|time|-m|=\S*)\s*(\S*bin/)?stillwell\s+-*[a-z]", line):
            words = shlex.split(line.strip().removeprefix("sudo "), comments=True)
            assert words[0] == "stillwell", f"teach this test to run: {line}"
            yield words[1:]


def lasts(words):
    return words[0] in ("watch", "console") or "-i" in words


def steps(page):
    """A command that runs until it is stopped is tried only on the first page that has it."""
    earlier = [words for other in PAGES[: PAGES.index(page)] for words in commands(other)]
    return [words for words in commands(page) if not (lasts(words) and words in earlier)]


@pytest.fixture(scope="module")
def today():
    return next(attacks.inject([plant(70)], [attacks.one_write(scene(50), 5, 20, 0)]))


class Reader:
    """Someone who types a page's commands, with their own names for its examples."""

    def __init__(self, model, today, stack, request, capsys):
        self.model, self.today, self.stack = model, today, stack
        self.request, self.capsys = request, capsys
        for name in ("plant", "north", "models/north", "models/south"):
            shutil.copytree(model, name)
        for name in ("today.pcap", "week.pcap", "clean-week.pcap"):
            save(Path(name), [today])
        for name in ("clean.pcap", "since-the-swap.pcap"):
            Path(name).symlink_to(model.with_name("clean.pcap"))
        Path("attacks.csv").write_text(f"start,end,label\n{START_S + 50},{START_S + 51},write\n")
        Path("stream.yaml").write_text("model: plant\noutputs: [{type: eve, path: test.json}]")

    def write_testbed(self):
        model = self.request.getfixturevalue("joint_model")
        for name in ("normal.csv", "phy_norm.csv"):
            Path(name).symlink_to(model.with_name(name))
        write = Event(START_S + 50, START_S + 51, "write")
        network_rows([self.today], [write]).write_csv("attack_1.csv")
        Path("phy_att_1.csv").write_text(export_text(waterworks(70, 2), period_s=1))

    @cached_property
    def incident(self):
        self.capsys.readouterr()
        assert run(["detect", "today.pcap", "-m", str(self.model), "--no-keep"]) == 0
        return told(json.loads(self.capsys.readouterr().out), "incident")

    @cached_property
    def inside(self):
        """A namespace, where the default ports are free and `eth1` is cabled to `span`."""
        if why_not := rig.why_no_namespaces("tcpreplay"):
            pytest.skip(why_not)
        inside = self.stack.enter_context(rig.namespace())
        rig.cable(inside, "span", inside, "eth1")
        return inside

    @cached_property
    def broker(self):
        return f"127.0.0.1:{self.stack.enter_context(rig.tansu(inside=self.inside))}"

    def own(self, word):
        if re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d", word):
            return f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M}"
        return self.incident if word == INCIDENT else self.broker if word == BROKER else word

    def type(self, words):
        if "normal.csv" in words:
            self.write_testbed()
        is_apart, words = lasts(words) or BROKER in words, list(map(self.own, words))
        if is_apart:
            Path("eve.json").unlink(missing_ok=True)
            with Running.stillwell(*words, inside=self.inside) as running:
                self.attend(running, words)
            return
        with pytest.MonkeyPatch.context() as patch:
            if words[0] == "learn" and Path(words[1]).is_symlink():  # a fixture has fitted that
                fitted = Model.load(Path(words[1]).resolve().with_name("model"))
                patch.setattr(learn, "_fit", lambda *_: fitted)
            assert run(words) == 0, words

    def attend(self, running, words):
        if not lasts(words):
            running.wait()
            return
        running.until(lambda: re.search("Watching|Publishing|token=", running.said))
        if "-i" in words:
            write = save(Path("write.pcap"), [attacks.one_write(scene(plc=1), 5, 9, 0).frames])
            with Running("tcpreplay", "-i", "span", write, inside=self.inside) as player:
                player.wait()
        if "--central" in words:
            running.until("Learning: north")
        elif "--states-topic" in words:
            running.until(WRITE)
        elif words[0] == "watch":
            running.until(lambda: WRITE in str(alerts_in("eve.json")))
        running.stop()


@pytest.fixture
def reader(model_folder, today, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield Reader(model_folder, today, stack, request, capsys)


@pytest.mark.parametrize("page", [*filter(steps, PAGES)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, reader):
    for words in steps(page):
        reader.type(words)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name
)
def test_the_python_of_a_page_runs(page, reader, capsys):
    for code in (code for language, code in blocks(page) if language == "python"):
        exec(code, {})
    assert re.search(PRINTS.get(page.name, ""), capsys.readouterr().out)


def test_a_command_is_found_wherever_it_stands(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```\nsudo stillwell watch \\\n -i a  # note\nuseradd stillwell\n```\n")
    assert list(commands(page)) == [["watch", "-i", "a"]]
    page.write_text("```sh\ncat a | stillwell detect -\n```\n")
    with pytest.raises(AssertionError, match="teach"):
        list(commands(page))
