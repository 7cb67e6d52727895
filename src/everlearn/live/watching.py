"""Cameras and their receivers, put together."""

import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from everlearn.classifier.errors import NoClasses
from everlearn.core.errors import InputError
from everlearn.core.log import LOGGER, warn
from everlearn.live.addresses import Address
from everlearn.live.camera import Camera, check_pace
from everlearn.live.events import Event
from everlearn.live.model import Model
from everlearn.live.outputs.mqtt import Mqtt, broker_address
from everlearn.live.outputs.outbox import Outbox
from everlearn.live.outputs.webhook import Webhook
from everlearn.live.regions import RegionFile, Regions, checked_regions
from everlearn.live.sources import open_source

_PATIENCE = 3.0


class Watch:
    """It checks what it is given at once, before any model is loaded or created.

    A source is `[NAME=]SOURCE`. With `replay`, a video file stands in for a camera.
    """

    def __init__(
        self,
        sources: Sequence[str | os.PathLike[str] | int],
        *,
        regions: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None,
        fps: float | None = None,
        hold: float | None = None,
        mqtt: str | None = None,
        webhook: str | None = None,
        replay: bool = False,
    ) -> None:
        self._sources = [open_source(str(source), replay) for source in sources]
        names = [source.name for source in self._sources]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"Two cameras are named {name!r}. Give each as NAME=SOURCE.")
        self._regions = checked_regions(regions or {})
        self._pace = check_pace(fps, hold)
        self._broker = None if mqtt is None else broker_address(mqtt)
        self._hook = None
        if webhook is not None:
            self._hook = Address.parse(webhook, "the webhook", ("http", "https"))

        self.cameras: dict[str, Camera] = {}
        self.region_file: RegionFile | None = None
        self._model_name = "model"
        self._mqtt: dict[str, Mqtt] = {}
        self._webhook: Webhook | None = None
        self._outboxes: list[Outbox] = []
        self._threads: list[threading.Thread] = []
        self._lock, self._stop = threading.Lock(), threading.Event()

    def use(self, model: Model, path: Path | None) -> None:
        """`path` is the model's file, beside which the regions drawn on the page are kept."""
        regions: Regions | RegionFile = self._regions
        if path is not None:
            self._model_name = path.stem
            if not regions:
                regions = self.region_file = RegionFile(path)
        for source in self._sources:
            self.cameras[source.name] = Camera(source, model, regions, *self._pace)

    def events(self) -> Generator[Event, None, None]:
        """Follow the only camera, for as long as the events are read."""
        (camera,) = self.cameras.values()
        if not camera.model.facts.has_classes:
            raise NoClasses("The model has no classes yet. Teach it before you watch.")
        drawn = self.region_file.read() if self.region_file else {}
        if camera.name not in drawn and (others := [name for name in drawn if drawn[name]]):
            warn(
                f"{camera.name} is watched as a whole. For the regions drawn on the page, name "
                f"the camera as it is named there, as in {others[0]}=SOURCE."
            )
        return self._of_recording(camera) if camera.source.is_recording else self._of_live(camera)

    def start(self) -> None:
        """Follow every camera in the background, whatever goes wrong, until `close`."""
        self._connect()
        for camera in self.cameras.values():
            self._run(self._keep_following, camera)

    @property
    def subscribers(self) -> int:
        return len(self._outboxes)

    @contextmanager
    def subscription(self) -> Iterator[Outbox]:
        """The events from now on, after those that make up the present state."""
        outbox = Outbox()
        with self._lock:
            for camera in self.cameras.values():
                outbox.put(camera.present())
            self._outboxes.append(outbox)
            if self._stop.is_set():
                outbox.close()
        try:
            yield outbox
        finally:
            with self._lock:
                self._outboxes.remove(outbox)

    def close(self, patience: float | None = _PATIENCE) -> None:
        """`patience` is how long a webhook gets for the last events."""
        with self._lock:
            if self._stop.is_set():
                return
            self._stop.set()
            for outbox in self._outboxes:
                outbox.close()
        for thread in self._threads:
            thread.join(_PATIENCE)
        for connection in self._mqtt.values():
            connection.close()
        if self._webhook is not None:
            self._webhook.close(patience)

    def _of_recording(self, camera: Camera) -> Generator[Event, None, None]:
        with closing(self):
            self._connect()
            for connection in self._mqtt.values():
                connection.wait_for_first_try()
            for events in camera.steps(self._stop):
                self._send(camera, events)
                yield from events
            self.close(patience=None)

    def _of_live(self, camera: Camera) -> Generator[Event, None, None]:
        failures: list[Exception] = []

        def follow(camera: Camera) -> None:
            try:
                for events in camera.steps(self._stop, strict=True):
                    self._send(camera, events)
            except Exception as error:
                failures.append(error)
            finally:
                outbox.close()

        with closing(self), self.subscription() as outbox:
            self._connect()
            self._run(follow, camera)
            while not outbox.is_finished:
                if (event := outbox.take(0.5)) is not None:  # on Windows, Ctrl+C ends no wait
                    yield event
        if failures:
            raise failures[0]

    def _keep_following(self, camera: Camera) -> None:
        while not self._stop.is_set():
            try:
                for events in camera.steps(self._stop):
                    self._send(camera, events)
            except Exception:
                LOGGER.exception("Following %s failed.", camera.name)
                self._send(camera, camera.lose("It failed inside everlearn. See the log."))
                self._stop.wait(10)

    def _connect(self) -> None:
        if self._broker is not None:
            for name, camera in self.cameras.items():
                self._mqtt[name] = Mqtt(self._broker, camera, self._model_name)
        if self._hook is not None:
            self._webhook = Webhook(self._hook)

    def _run(self, work: Any, camera: Camera) -> None:
        thread = threading.Thread(target=work, args=[camera], name="everlearn-camera", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _send(self, camera: Camera, events: list[Event]) -> None:
        if camera.name in self._mqtt:
            self._mqtt[camera.name].send(events)
        if self._webhook is not None:
            self._webhook.outbox.put(events)
        with self._lock:
            for outbox in self._outboxes:
                outbox.put(events)
