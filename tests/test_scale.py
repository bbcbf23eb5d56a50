"""What large inputs need, forced on small ones: strips, samples, and a second thread."""

import logging
import threading
from itertools import count

import numpy as np
import pytest
from support import plant

from stillwell.core import jit
from stillwell.core.ahead import ahead
from stillwell.features.extractor import Extractor
from stillwell.features.known import Known
from stillwell.features.layout import Layout
from stillwell.ingest.decoder import Decoder
from stillwell.training import strips
from stillwell.training.habits import fit_habits
from stillwell.training.recording import record
from stillwell.training.survey import survey_signals


@pytest.fixture(scope="module")
def recording():
    return record([plant(900)], Decoder())


def test_narrow_strips_learn_what_one_wide_one_does(model, recording, monkeypatch):
    windows, layout = recording.views[0], model.part(Layout)

    def learned():
        survey, habits = survey_signals(windows), fit_habits(strips.strips(windows, layout, ()))
        parts = (survey.signals, survey.traits, *(part for habit in habits for part in habit))
        return [part.tolist() for part in parts]

    whole = learned()
    monkeypatch.setattr(strips, "MAX_STRIP", 2 * len(windows))
    assert len(list(strips.strips(windows, layout, ()))) > 10
    assert learned() == whole


def test_a_sample_is_stretches_of_the_sensors_own_views(model, recording, monkeypatch):
    windows, layout = recording.views[0], model.part(Layout)
    whole = Extractor(Known(model.baseline, recording.book), layout).extract(windows).views
    monkeypatch.setattr(strips, "MAX_STRIP", 5 * len(windows))
    np.testing.assert_array_equal(strips.sampled_views(windows, layout, ()), whole)
    monkeypatch.setattr(strips, "MAX_SAMPLE", 200 * len(layout.signals))
    sample = strips.sampled_views(windows, layout, ())
    clock = -strips.N_VIEWS
    chosen = np.searchsorted(whole[clock], sample[clock])
    np.testing.assert_array_equal(sample, whole[:, chosen])
    assert 128 < len(chosen) <= 200 < np.ptp(chosen)
    assert np.mean(np.diff(chosen) == 1) > 0.9


def test_working_ahead_keeps_to_its_limit_and_stops_with_its_reader():
    made, threads = [], set(threading.enumerate())
    items = ahead((made.append(n) or n for n in count()), 30, lambda _: 10)
    for taken in items:
        assert len(made) <= taken + 3
        if taken == 500:
            break
    items.close()
    assert set(threading.enumerate()) <= threads


def test_an_error_ahead_comes_after_the_items_before_it():
    taken = []
    with pytest.raises(ZeroDivisionError):
        taken.extend(ahead((1 / n for n in (1, 2, 0)), 8, lambda _: 1))
    assert taken == [1, 0.5]


def test_an_unwritable_cache_costs_only_time_and_compiling_is_announced(monkeypatch, caplog):
    def double(number):
        return 2 * number

    double.__module__ = "stillwell.example"
    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", __file__)
    monkeypatch.setattr(jit, "_cache_folder", jit._cache_folder.__wrapped__)
    announcing = jit.event.install_listener("numba:compile", jit._Announcer())
    with caplog.at_level(logging.INFO, "stillwell"), announcing:
        assert jit.kernel(double)(21) == 42
    assert "No cache folder is writable" in caplog.text
