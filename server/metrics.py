"""Prometheus metrics of one server. Labels hold only names from its flows, never tenants or users."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from handrail.core.runs import Usage
from handrail.storage.audit import AuditEvent
from handrail.storage.runs import RunRecord

_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"handrail_{name}", text, ["flow", *labels], registry=registry)

        def timer(name: str, label: str) -> Histogram:
            text, labels = f"How long {label} calls take.", ["flow", label]
            return Histogram(f"handrail_{name}", text, labels, buckets=_BUCKETS, registry=registry)

        self.at_work = Gauge(
            "handrail_runs_at_work", "Runs that this server is advancing.", registry=registry
        )
        self.open_requests = Gauge(
            "handrail_open_requests", "Waiting for people.", ["flow"], registry=registry
        )
        self.webhooks = counter("webhooks", "Attempts to announce a request.", "outcome")
        self._stops = counter("run_stops", "Times that a run ended, failed or began to wait.", "status")
        self._tokens = counter("tokens", "Tokens sent and received.", "direction")
        self._cost = counter("cost", "Cost, by the models' prices.")
        tools = counter("tool_calls", "Tool calls.", "tool", "outcome"), timer("tool_seconds", "tool")
        models = counter("model_calls", "Model calls.", "model", "outcome"), timer("model_seconds", "model")
        self._by_kind = {"tool": tools, "refusal": tools, "model": models}

    def observe(self, flow: str, event: AuditEvent) -> None:
        if event.kind in self._by_kind:
            calls, seconds = self._by_kind[event.kind]
            calls.labels(flow, event.subject, event.outcome).inc()
            if event.seconds is not None:
                seconds.labels(flow, event.subject).observe(event.seconds)

    def count(self, run: RunRecord, before: Usage, status: str) -> None:
        self._stops.labels(run.flow_name, status).inc()
        self._tokens.labels(run.flow_name, "input").inc(run.usage.input_tokens - before.input_tokens)
        self._tokens.labels(run.flow_name, "output").inc(run.usage.output_tokens - before.output_tokens)
        self._cost.labels(run.flow_name).inc(run.usage.cost - before.cost)
