"""One camera's connection to an MQTT broker, whose last will marks that camera as offline."""

import re
import sys
import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from everlearn.core.errors import InputError
from everlearn.core.extras import require_extra
from everlearn.core.log import warn
from everlearn.live.addresses import Address
from everlearn.live.camera import Camera
from everlearn.live.events import Event
from everlearn.live.outputs.topics import Topics
from everlearn.live.sources.web import failure

_KEEPALIVE = 20


def broker_address(text: str) -> Address:
    address = Address.parse(text, "the MQTT broker", ("mqtt", "mqtts"))
    if not re.fullmatch(r"[\w ./-]+", _prefix(address)):
        raise InputError("The path in the broker's address starts every topic. Use plain words.")
    require_extra("mqtt", "Sending to an MQTT broker")
    return address


def _prefix(address: Address) -> str:
    return unquote(address.parts.path).strip("/") or "everlearn"


class Mqtt:
    """Nothing is queued while the broker is away. Each connection begins with the present state.

    Messages go at most once, because a repeat after a reconnection would replace a newer state.
    """

    def __init__(self, address: Address, camera: Camera, model_name: str) -> None:
        from paho.mqtt import client as paho
        from paho.mqtt.enums import CallbackAPIVersion

        self._address, self._topics = address, Topics(camera, _prefix(address), model_name)
        self._lock, self._tried = threading.Lock(), threading.Event()
        self._sent: dict[str, str] | None = None  # None without a connection
        self._problem: str | None = None
        self._closed = False

        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        if address.user:
            client.username_pw_set(address.user, address.password or None)
        is_secure = address.parts.scheme == "mqtts"
        if is_secure:
            client.tls_set()
        client.will_set(self._topics.availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 2)
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_connect_fail, client.on_message = self._failed, self._received
        port = address.parts.port or (8883 if is_secure else 1883)
        client.connect_async(address.parts.hostname or "", port, _KEEPALIVE)
        client.loop_start()

    def wait_for_first_try(self) -> None:
        """Or a short video would be over before the broker has heard of it."""
        self._tried.wait(10)

    def send(self, events: Iterable[Event]) -> None:
        with self._lock:
            if self._sent is not None:
                self._publish_changes(self._sent)
                for event in events:
                    self._client.publish(self._topics.events, event.to_json())

    def close(self) -> None:
        with self._lock:
            was_connected, self._sent, self._closed = self._sent is not None, None, True
            goodbye = self._client.publish(self._topics.availability, "offline", 1, retain=True)
        if was_connected and not goodbye.rc:
            goodbye.wait_for_publish(3)  # its receipt says that all before it has arrived
        self._client.disconnect()

    def _publish_changes(self, sent: dict[str, str]) -> None:
        retained = self._topics.retained()
        for topic in sent.keys() - retained.keys():
            self._client.publish(topic, "", retain=True)
        for topic, payload in retained.items():
            if sent.get(topic) != payload:
                self._client.publish(topic, payload, retain=True)
        self._sent = retained

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._warn(f"It refuses the connection: {reason}.")
        else:
            self._problem = None
            with self._lock:
                if not self._closed:
                    self._publish_changes({})
                    client.subscribe([(self._topics.discovery, 0), (self._topics.availability, 0)])
        self._tried.set()

    def _received(self, client: Any, data: Any, message: Any) -> None:
        with self._lock:
            if self._sent is None or not message.payload:
                return
            if message.topic not in self._sent:  # a sensor of a region that an earlier run had
                client.publish(message.topic, "", retain=True)
            elif message.payload == b"offline" and self._sent[message.topic] == "online":
                # The will of a dead connection, which the broker has only now given up.
                client.publish(message.topic, "online", retain=True)

    def _disconnected(self, *arguments: Any) -> None:
        # Without the lock, because paho may call it from within `publish`.
        self._sent = None
        if self._problem is None and not self._closed:
            self._warn("The connection was closed.")
        self._tried.set()

    def _failed(self, *arguments: Any) -> None:
        error = sys.exception()  # paho passes none, but calls this while it handles one
        self._warn(failure(error) if isinstance(error, Exception) else "It cannot be reached.")
        self._tried.set()

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            warn(f"Cannot use the broker at {self._address}, and will keep trying. {problem}")
        self._problem = problem
