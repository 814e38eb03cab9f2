"""The service's Prometheus metrics."""

from collections.abc import Callable, Iterable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sidespin.serving.champion import ChampionService

_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_GAUGES: dict[str, tuple[str, Callable[[ChampionService], float]]] = {
    "champion_version": ("The version that answers, or 0.", lambda service: service.version or 0),
    "requests_in_progress": ("Being uploaded, waiting, or being scored.", lambda service: service.requests),
    "workers": ("Workers that have the champion loaded.", lambda service: service.workers),
    "problems": ("How many problems /health lists.", lambda service: len(service.problems)),
}


class ServiceMetrics:
    def __init__(self, services: Iterable[ChampionService]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._requests = Counter(
            "sidespin_requests", "Finished requests.", ["sport", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "sidespin_request_seconds",
            "From the start of an upload to its answer, for status 200.",
            ["sport"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        gauges = {
            name: Gauge(f"sidespin_{name}", meaning, ["sport"], registry=self.registry)
            for name, (meaning, _) in _GAUGES.items()
        }
        for service in services:
            for name, (_, value) in _GAUGES.items():
                gauges[name].labels(service.sport.name).set_function(partial(value, service))

    def count(self, sport: str, status: int, seconds: float) -> None:
        self._requests.labels(sport, status).inc()
        if status == 200:
            self._seconds.labels(sport).observe(seconds)
