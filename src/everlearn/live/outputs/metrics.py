"""The cameras for Prometheus. Only present states are listed, so the series are bounded."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from everlearn.live.camera import Camera

_EVENTS = ("state", "lost", "drift", "defect")


class CameraMetrics(Collector):
    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._cameras = cameras

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"everlearn_{name}", text, labels=["camera", *labels])

        def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"everlearn_{name}", text, labels=["camera", *labels])

        online = gauge("camera_online", "Whether it gives pictures.")
        delay = gauge("camera_delay_seconds", "From the last frame's arrival to its answer.")
        frames = counter("camera_frames", "Frames looked at.")
        encoded = counter("camera_encoded", "Regions that the model was asked about.")
        events = counter("camera_events", "Events reported.", "event")
        state = gauge("region_state", "The present label, empty for unknown.", "region", "label")
        drift = gauge("region_drift", "Whether unknown answers have risen.", "region")
        for camera in self._cameras:
            online.add_metric([camera.name], camera.online)
            delay.add_metric([camera.name], camera.delay)
            frames.add_metric([camera.name], camera.counts["frames"])
            encoded.add_metric([camera.name], camera.counts["encoded"])
            for kind in _EVENTS:
                events.add_metric([camera.name, kind], camera.counts[kind])
            for tracker in camera.trackers:
                region = [camera.name, tracker.name or ""]
                drift.add_metric(region, tracker.drift is not None)
                if camera.online and tracker.state is not None:
                    state.add_metric([*region, tracker.state.label or ""], 1)
        yield from (online, delay, frames, encoded, events, state, drift)
