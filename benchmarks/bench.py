"""A folder of simulated inputs and their models, each made when it is first needed."""

import shutil
from pathlib import Path

import shapes
from harness import SHARED, STILLWELL, Run, median, timed

REPEATS, METRICS = 3, "127.0.0.1:9750"
# Suricata's port for each protocol, and a rule that makes it parse every message.
_PARSERS = {"dnp3": (20000, "dnp3_func: cold_restart"), "enip": (44818, "cip_service: 7")}
_PLANT_OF = {"flood": "testbed", "restless": "office"}

Command = tuple[object, ...]


class Bench:
    """Inputs are named as in `shapes.py`."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self._learned: dict[str, Run] = {}

    def file(self, name: str) -> Path:
        if not (self.work / name).exists():
            if name.endswith((".pcapng", ".gz")):
                self.file(f"{name.split('.')[0]}.pcap")
            shapes.write(self.work / name)
        return self.work / name

    def learn(self, name: str) -> Run:
        if name not in self._learned:
            model = self.work / f"{name}.model"
            self._learned[name] = timed(*STILLWELL, "learn", self.file(name), "-o", model)
        return self._learned[name]

    def model(self, name: str) -> Path:
        """The one that judges an input."""
        shape, suffix = name.split("-")[0], "csv" if name.endswith(".csv") else "pcap"
        clean = f"{_PLANT_OF.get(shape, shape)}-clean.{suffix}"
        if not (self.work / f"{clean}.model").exists():
            self.learn(clean)
        return self.work / f"{clean}.model"

    def eve(self, name: str) -> Path:
        return self.work / f"{name}.json"

    def detect(self, name: str) -> Command:
        return (*STILLWELL, "detect", self.file(name), "-m", self.model(name), "-o", self.eve(name))

    def suricata(self, name: str) -> Command:
        peers, app = SHARED / "peers", name.split("-")[0]
        if not shutil.which("suricata") or not (peers / "suricata.yaml").exists():
            raise SystemExit(f"this needs suricata on the PATH and its settings in {peers}")
        settings, rules = peers / "suricata.yaml", peers / "modbus.rules"
        if app in _PARSERS:
            port, test = _PARSERS[app]
            text = settings.read_text().replace("modbus", app).replace("dp: 502", f"dp: {port}")
            settings, rules = self.work / "suricata.yaml", self.work / "suricata.rules"
            settings.write_text(text)
            rules.write_text(f'alert {app} any any -> any any (msg:"stop"; {test}; sid:1;)\n')
        return (
            *("suricata", "-c", settings, "-S", rules, "-r", self.file(name), "-l", self.work),
            *("--runmode", "single", "-k", "none"),
        )


def race(*commands: Command, one_core: bool = False) -> list[Run]:
    """Medians of runs in turn, after one that compiles and fills the disk's cache.

    A command that takes over half a minute is run just once.
    """
    timed(*commands[0])
    runs = [[timed(*command, one_core=one_core)] for command in commands]
    for _ in range(REPEATS - 1):
        for command, own in zip(commands, runs, strict=True):
            own += [timed(*command, one_core=one_core)] if own[0].wall_s < 30 else []
    return list(map(median, runs))
