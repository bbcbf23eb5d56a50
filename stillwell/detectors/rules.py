"""The `rules` detector: anything new, missing or malformed, against `baseline.yaml`."""

from collections.abc import Iterator

import numpy as np

from stillwell.core.batches import Array
from stillwell.core.grants import Grant
from stillwell.core.model import Model
from stillwell.core.spaces import is_held
from stillwell.core.tables import fields, pick
from stillwell.core.terms import SECOND_NS
from stillwell.detectors import grants, kinds, phrases
from stillwell.detectors.contract import Detector, Reason, Scores, certain, subjects
from stillwell.detectors.rules_operations import check_operations
from stillwell.detectors.rules_traffic import check_bindings, check_conversations
from stillwell.detectors.rules_values import check_readings, check_writes
from stillwell.detectors.subjects import score_signals
from stillwell.features.conversations import is_answer
from stillwell.features.extractor import Extractor, Features, run_lengths
from stillwell.features.known import CONVERSATION_KEY
from stillwell.ingest.apps import is_pushed

LOST_GAPS, MIN_LOST_S = 10, 60
_PACKET_CHECKS = (check_operations, check_writes, check_bindings, check_conversations)


class Rules(Detector):
    """An allow-list. It cannot see a trusted host misbehave within its rights."""

    name = "rules"
    STATE = ("_unanswered", "_unread")

    def __init__(self, model: Model, extractor: Extractor) -> None:
        super().__init__(model, extractor)
        is_polled = self.known.conversations["silent_after_s"] > 0
        self._polled = self.known.conversations[is_polled]
        self._column = np.where(is_polled, np.cumsum(is_polled) - 1, -1)
        self._twins = self._find_twins()
        self._unanswered = np.zeros(len(self._polled), np.int64)
        # Only one that was read at an even pace is expected back.
        traits, window_s = self.layout.traits, self.layout.window_s
        patience = np.maximum(LOST_GAPS * traits["long_gap_s"], MIN_LOST_S) // window_s
        is_regular = (traits["long_gap_s"] > 0) & (traits["long_gap_s"] < 3 * traits["short_gap_s"])
        is_expected = is_regular & (traits["is_driven"] == 0) & ~extractor.is_absent[: len(traits)]
        self._patience, self._unread = (
            np.where(is_expected, patience, -1),
            np.zeros(len(traits), np.int64),
        )

    def _find_twins(self) -> Array:
        """Polled conversations that differ by a redundant partner. One answer does for both."""
        known, talks = self.known, self._polled
        clients, servers = ([end, known.partner(end)] for end in fields(talks, "client server"))
        rows = [
            known.conversation(c, s, talks["protocol"], talks["port"])
            for c in clients
            for s in servers
        ]
        pairs = np.stack(
            [np.tile(np.arange(len(talks)), 4), pick(self._column, np.concatenate(rows), -1)]
        )
        return pairs[:, (pairs[1] >= 0) & (pairs[0] != pairs[1])]

    def score(self, features: Features) -> Iterator[Scores]:
        if features.extractor.feed.has_packets:
            for check in _PACKET_CHECKS:
                yield from check(features)
            yield self._check_silence(features)
        yield from check_readings(features)
        yield self._check_lost(features)

    def _check_lost(self, features: Features) -> Scores:
        extractor, is_over = (
            features.extractor,
            features.is_blind | (features.windows.windows["fresh"] == 1),
        )
        is_unread = np.isnan(features.readings.last[:, : len(self._unread)]) & ~is_over[:, None]
        is_unread &= ~is_held(self.layout.signals["space"])
        window, signal = np.nonzero(run_lengths(is_unread, self._unread) == self._patience)

        def reason(item: int) -> Reason:
            name, traits = phrases.signal(extractor, signal[item]), self.layout.traits[signal[item]]
            unread = phrases.duration(self._patience[signal[item]] * self.layout.window_s)
            usual = phrases.duration(np.ceil(traits["short_gap_s"]))
            return Reason(
                f"{name} has given no value for {unread}", f"one about every {usual}", name
            )

        return score_signals(
            "rules.lost", kinds.SIGNAL_LOST, features, window, signal, np.ones(len(window)), reason
        )

    def _check_silence(self, features: Features) -> Scores:
        rows, windows = features.windows.rows, features.windows.windows
        column = pick(self._column, features.standing.conversation, -1)
        answers = rows.cells_of((column >= 0) & is_answer(rows.keys))
        is_quiet = np.ones((len(windows), len(self._polled)), bool)
        is_quiet[rows.cells["window"][answers], column[rows.cells["key"][answers]]] = False
        np.logical_and.at(is_quiet.T, self._twins[0], is_quiet.T[self._twins[1]])
        # When the whole mirror is silent, or half of it, no one device is to blame.
        is_quiet[features.is_blind | (features.one_way > 1) | (windows["fresh"] == 1)] = False
        quiet_s = run_lengths(is_quiet, self._unanswered)
        is_silent = (quiet_s >= self._polled["silent_after_s"]) & (features.idle == 0)[:, None]
        window, column = np.nonzero(is_silent)
        talks = self._polled[column]
        is_push = is_pushed(talks["protocol"], talks["port"])
        flags = subjects(
            kinds.SILENCE,
            windows["second"][window] * SECOND_NS,
            actor=np.where(is_push, talks["server"], talks["client"]),
            target=np.where(is_push, talks["client"], talks["server"]),
            **{name: talks[name] for name in ("protocol", "port", "app")},
        )

        def reason(item: int) -> Reason:
            talk, text = talks[item], self.known.book.text
            did, due = ("sent to", "data") if is_push[item] else ("answered", "an answer")
            return Reason(
                f"{text(flags['target'][item])} has not {did} {text(flags['actor'][item])} on "
                f"{phrases.service(talk['protocol'], talk['port'])} for "
                f"{quiet_s[window[item], column[item]]} s",
                f"{due} within {talk['silent_after_s']} s",
            )

        def granted(item: int) -> list[Grant]:
            talk = talks[item][CONVERSATION_KEY.split()].tolist()
            return [grants.conversation(self.known, *talk, may_be_silent=True)]

        return certain("rules", window, flags, reason, granted)
