"""The counters as Prometheus reads them. They are gathered on a scrape, and cost a hit nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from relay_async.http.messages import Head
from relay_async.stats import Stats

if TYPE_CHECKING:
    from prometheus_client import Metric

Samples = dict[tuple[str, ...], float]
"""Values under a metric's name and its labels' values. Those of several workers add up."""

ACTIVE = ("active_requests",)

# Each metric's type, labels and meaning.
_METRICS: dict[str, tuple[str, tuple[str, ...], str]] = {
    "hits": ("counter", (), "Requests answered by the cache."),
    "coalesced": ("counter", (), "Hits that shared a live call."),
    "misses": ("counter", ("reason",), "Cacheable requests with no usable entry."),
    "bypasses": ("counter", ("reason",), "Requests that the cache did not look up."),
    "not_stored": ("counter", ("reason",), "Live answers that were not stored."),
    "saved_tokens": ("counter", (), "Tokens that hits did not use."),
    "saved_cost_usd": ("counter", (), "What those tokens would have cost."),
    "writes": ("counter", (), "Entries written."),
    "writes_dropped": ("counter", (), "Entries that could not be written."),
    "store_errors": ("counter", (), "Failed operations on the backend."),
    "cache_read_tokens": ("counter", (), "Tokens read from providers' prompt caches."),
    "cache_write_tokens": ("counter", (), "Tokens written to providers' prompt caches."),
    "upstream_failures": ("counter", ("upstream",), "Answers that never came, or were cut."),
    "active_requests": ("gauge", (), "Requests under way."),
}


def samples_of(stats: Stats, upstream_failures: Mapping[str, int], active: int) -> Samples:
    stats = stats.snapshot()
    absent = stats.misses - stats.misses_by_reason.total()
    labelled = {
        "misses": {"absent": absent, **stats.misses_by_reason},
        "bypasses": stats.bypasses_by_reason,
        "not_stored": stats.not_stored_by_reason,
        "upstream_failures": dict(upstream_failures),
    }
    samples: Samples = {ACTIVE: active}
    for name in _METRICS.keys() - ACTIVE:
        if name in labelled:
            samples |= {(name, label): value for label, value in labelled[name].items()}
        else:
            samples[name,] = getattr(stats, name)
    return samples


def total(parts: list[Samples]) -> Samples:
    summed: Counter[tuple[str, ...]] = Counter()
    for part in parts:
        summed.update(part)
    return dict(summed)


def page(samples: Samples) -> Head:
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    return Head(200, [("content-type", CONTENT_TYPE_PLAIN_0_0_4)], generate_latest(_Page(samples)))


class _Page:
    def __init__(self, samples: Samples) -> None:
        self._samples = sorted(samples.items())

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, (kind, labels, meaning) in _METRICS.items():
            family_type = GaugeMetricFamily if kind == "gauge" else CounterMetricFamily
            family = family_type(f"relay_async_{name}", meaning, labels=labels)
            for (owner, *values), value in self._samples:
                if owner == name:
                    family.add_metric(values, value)
            yield family
