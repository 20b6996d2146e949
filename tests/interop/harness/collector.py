"""An OTLP receiver on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .wait import until


def attributes(holder: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


@dataclass
class Collector:
    url: str = ""
    # Each request's path, Authorization header and body.
    requests: list[tuple[str, str | None, bytes]] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, str]:
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}

    def bodies(self, path: str) -> list[bytes]:
        return [body for sent_to, _, body in self.requests if sent_to == path]

    def resource_spans(self) -> list[Any]:
        return [
            it for body in self.bodies("/v1/traces") for it in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    def spans(self) -> list[Any]:
        return [span for resource in self.resource_spans() for scope in resource.scope_spans for span in scope.spans]

    def span(self, name: str) -> Any:
        return until(f"the span {name}", lambda: next((span for span in self.spans() if span.name == name), None))

    def histogram(self, name: str) -> list[Any]:
        [resource] = ExportMetricsServiceRequest.FromString(self.bodies("/v1/metrics")[-1]).resource_metrics
        [metric] = [metric for scope in resource.scope_metrics for metric in scope.metrics if metric.name == name]
        return list(metric.histogram.data_points)

    def json_span_names(self) -> list[str]:
        resources = [it for body in self.bodies("/v1/traces") for it in json.loads(body)["resourceSpans"]]
        return [span["name"] for it in resources for scope in it["scopeSpans"] for span in scope["spans"]]


@contextmanager
def serve(hangs: bool = False) -> Iterator[Collector]:
    collector, stopped = Collector(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            collector.requests.append((self.path, self.headers["Authorization"], body))
            if hangs:
                stopped.wait()
                return
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield collector
        finally:
            stopped.set()
            server.shutdown()
