"""A drill: synthetic attacks on each device, injected one at a time into the user's clean data."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import phrases
from stillwell.features.windows import Windows
from stillwell.lab.attacks import INJECTORS, rogue_read, rogue_write
from stillwell.lab.faults import FAULTS
from stillwell.sensor.judge import Judge
from stillwell.training.examples import Cast, attack_start_ns, network_trial, windows_with
from stillwell.training.recording import Recording
from stillwell.training.trials import Stage, Trial

STRENGTHS = (0.05, 0.15, 0.25)  # of a signal's span; `learn` uses others
ATTACK_S = 5.0
# Devices are drawn at random from a larger plant. Each attack judges all signals, so a plant with
# very many gets fewer: from the least to the most.
DEVICES, DRILLED_SIGNALS = (4, 32), 1 << 16
TRUSTED = "abuse from the trusted client"
_STREAM = 0xD8111  # keeps its random numbers apart from those of `learn` with the same seed


class Case(NamedTuple):
    device: str
    trial: Trial
    clean: Windows  # the same stretch without the attack


class Result(NamedTuple):
    device: str
    kind: str
    signal: str
    delay_s: int | None
    detectors: list[str]


def plan(recording: Recording, judge: Judge, seed: int) -> Iterator[Case]:
    random = np.random.default_rng([_STREAM, seed])
    if recording.feed.has_packets:
        yield from _network_cases(recording, judge, random)
    extractor = judge.extractor
    stage, owners = Stage(recording.clean_views()[0], extractor), extractor.layout.traits["owner"]
    for device in _some(np.unique(owners), judge, random):
        name = phrases.device(judge.known.book, extractor.layout.devices[device])
        for kind in FAULTS:
            signals = random.permutation(stage.targets(kind)[owners[stage.targets(kind)] == device])
            for signal, strength in zip(
                np.resize(signals, len(STRENGTHS) * bool(len(signals))), STRENGTHS, strict=False
            ):
                for trial in stage.trial(kind, signal, strength, random):
                    yield Case(name, trial, trial.windows)


def _some(devices: Array, judge: Judge, random: np.random.Generator) -> Array:
    most = np.clip(DRILLED_SIGNALS // (len(judge.extractor.signals) + 1), *DEVICES)
    return np.sort(random.permutation(devices)[:most])


def _network_cases(
    recording: Recording, judge: Judge, random: np.random.Generator
) -> Iterator[Case]:
    known, excerpts = judge.known, recording.clean_excerpts()
    cast = Cast(known, random)
    for target in _some(cast.targets, judge, random):
        for kind, injectors in (INJECTORS | {TRUSTED: (rogue_write, rogue_read)}).items():
            for number in range(len(STRENGTHS)):
                excerpt = excerpts[random.integers(len(excerpts))]
                scene = cast.scene(attack_start_ns(excerpt, random), number == 1, target)
                # Past the excerpt's end, the plant's own silence would give the attack away.
                left_s = (excerpt.records["ts_ns"].max() - scene.start_ns) / SECOND_NS
                scene = scene._replace(duration_s=float(np.clip(left_s, 0.5, ATTACK_S)))
                scene = scene._replace(attacker=scene.client) if kind == TRUSTED else scene
                attacked = windows_with(known, excerpt, injectors[number % len(injectors)](scene))
                clean = windows_with(known, excerpt)
                yield Case(_device_at(judge, target), network_trial(kind, attacked, scene), clean)


def _device_at(judge: Judge, host: int) -> str:
    devices = judge.extractor.layout.devices
    here = devices[devices["server"] == host]
    return (
        phrases.device(judge.known.book, here[0]) if len(here) == 1 else judge.known.book.text(host)
    )


def play(case: Case, judge: Judge) -> Result:
    """A window counts only if it is not flagged without the attack too."""
    trial, clean = case.trial, judge.judge(case.clean)
    attacked = judge.judge(trial.windows, trial.tamper)
    is_news = ~np.isin(attacked.seconds, clean.seconds[np.any(list(clean.votes.values()), axis=0)])
    votes = {name: (flagged & is_news)[trial.start :] for name, flagged in attacked.votes.items()}
    caught = np.flatnonzero(np.any(list(votes.values()), axis=0))
    return Result(
        case.device,
        trial.kind,
        phrases.short_signal(judge.extractor, trial.signal) if trial.signal >= 0 else "",
        int(caught[0]) * judge.window_s if len(caught) else None,
        [name for name, flagged in votes.items() if flagged.any()],
    )


def summarise(results: list[Result]) -> dict[str, Any]:
    def tally(part: list[Result]) -> dict[str, Any]:
        delays = [result.delay_s for result in part if result.delay_s is not None]
        median = float(np.median(delays)) if delays else None
        return {"attacks": len(part), "caught": len(delays), "median_time_to_detect_s": median}

    def by(field: str, part: list[Result]) -> dict[str, list[Result]]:
        groups = defaultdict(list)
        for result in part:
            groups[getattr(result, field)].append(result)
        return groups

    return tally(results) | {
        "by_kind": {kind: tally(part) for kind, part in by("kind", results).items()},
        "by_device": {
            device: tally(part)
            | {"by_kind": {kind: tally(some) for kind, some in by("kind", part).items()}}
            for device, part in by("device", results).items()
        },
        "attack_list": [result._asdict() for result in results],
    }
