"""What a server counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = [scale * 10.0**power for power in range(-3, 3) for scale in (1, 2.5, 5)]


class Metrics:
    """A label is never a client's own text, so there are only so many series."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "ringlet_requests",
            "Requests by status, which is 499 if the client left",
            ["model", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "ringlet_request_seconds",
            "From a request's headers to the end of its answer",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queue = Gauge("ringlet_queue", "Requests that wait or run", registry=registry)
        self.batch = Histogram(
            "ringlet_batch_requests",
            "Requests in one run, or completions in one step",
            ["model"],
            buckets=[2**power for power in range(8)],
            registry=registry,
        )
        self.sequences = Gauge(
            "ringlet_sequences", "Open sequences and completions", ["model"], registry=registry
        )
        self.tokens = Counter(
            "ringlet_tokens", "Tokens read and written", ["model", "kind"], registry=registry
        )
