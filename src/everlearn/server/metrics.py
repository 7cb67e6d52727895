"""Counts and times for Prometheus. No label holds a user's text, so their number is bounded."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "everlearn_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "everlearn_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.predictions = Counter(
            "everlearn_predictions", "Images answered.", ["outcome"], registry=registry
        )
        self.learned = Counter("everlearn_learned_images", "Images learned.", registry=registry)
        self.queued = Gauge("everlearn_queued", "Requests under way.", ["queue"], registry=registry)
        self.classes = Gauge("everlearn_classes", "Classes in the model.", registry=registry)
        self.images = Gauge("everlearn_images", "Images in the model.", registry=registry)


class Measured:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.requests.labels(route, message["status"]).inc()
                self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        await self.app(scope, receive, send_and_count)
