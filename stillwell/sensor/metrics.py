"""Prometheus metrics of a running sensor."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stillwell.core.counters import NAMES
from stillwell.core.errors import StillwellError
from stillwell.detectors.kinds import KINDS
from stillwell.sensor.watch import Watch

Samples = Mapping[Any, float]  # by the values of its labels


def serve_metrics(watch: Watch) -> None:
    """If the default port is taken, as by another worker, this one does without."""
    address, registry = watch.settings.metrics, CollectorRegistry()
    registry.register(_Figures(watch))
    ProcessCollector(registry=registry)
    host, _, port = address.rpartition(":")
    try:
        start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        problem = f"cannot serve metrics on {address}: {error.strerror}"
        if "metrics" in watch.settings.model_fields_set:
            raise StillwellError(problem) from None
        watch.say(f"warning: {problem}; choose another port with `metrics` in stream.yaml")


def _family(name: str, about: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"stillwell_{name}", about, labels=labels.split())
    for values, value in samples.items():
        family.add_metric(list(map(str, values)), value)
    return family


class _Figures(Collector):
    """It runs in the server's thread, so it copies each dictionary before going through it."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def collect(self) -> Iterator[Metric]:
        watch, counters = self._watch, dict(self._watch.counters)
        for count, name in enumerate(NAMES):
            totals = {(s,): c[count] for s, c in counters.items()}
            yield _family(f"{name}_total", name.replace("_", " "), "sensor", totals)
        yield _family("alerts_total", "alerts raised", "sensor severity", dict(watch.alerts))
        judged = {(s,): second for s, second in list(watch.judged_until_s.items())}
        yield _family("last_window_timestamp_seconds", "the last window judged", "sensor", judged)
        yield _family("lag_seconds", "how far behind its source it is", "", {(): watch.lag_s})
        yield _family("learning", "1 until it has a model", "", {(): watch.is_learning})
        yield _family("bad_messages_total", "Kafka messages skipped", "", {(): watch.skipped})
        troubles = {(h, KINDS[k].signature): 1 for k, h, _ in watch.troubles.current()}
        yield _family("trouble", "1 for each open health alert", "sensor signature", troubles)
        yield _family("healthy", "1 if there is none", "", {(): not troubles})
        waiting = {(outlet.name,): len(outlet.backlog) for outlet in watch.tended}
        yield _family("output_backlog", "records waiting", "output", waiting)
        dropped = {(outlet.name,): outlet.dropped for outlet in watch.tended}
        yield _family("output_dropped_total", "records past the backlog", "output", dropped)
