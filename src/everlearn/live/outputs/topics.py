"""A camera's retained MQTT messages: its states, and how Home Assistant discovers them."""

import hashlib
import json
import re
from typing import Any

import everlearn
from everlearn.live.camera import Camera
from everlearn.live.tracking import Tracker

UNKNOWN = "unknown"

# Home Assistant reads these as no state at all, and drops a state that is too long.
_RESERVED = (UNKNOWN, "unavailable", "None")
_LONGEST_STATE = 255


class Topics:
    def __init__(self, camera: Camera, prefix: str, model_name: str) -> None:
        self._camera, self._model_name = camera, model_name
        model_level = re.sub(r"[^\w .-]", "_", model_name)
        self.base = f"{prefix}/{model_level}/{camera.name}"
        self.availability, self.events = f"{self.base}/availability", f"{self.base}/events"
        self._node = _identifier(self.base)
        self.discovery = f"homeassistant/+/{self._node}/+/config"
        self._origin = {"name": "everlearn", "sw_version": everlearn.__version__}

    def retained(self) -> dict[str, str]:
        """Availability comes last, so that no state of an earlier run is shown as the present."""
        messages: dict[str, str] = {}
        trackers = self._camera.trackers
        for tracker in trackers:
            messages |= self._of_region(tracker)
        has_state = any(tracker.state for tracker in trackers)
        available = has_state and not any(tracker.is_stale for tracker in trackers)
        return messages | {self.availability: "online" if available else "offline"}

    def _of_region(self, tracker: Tracker) -> dict[str, str]:
        base = self.base if tracker.name is None else f"{self.base}/{tracker.name}"
        messages = self._entity(
            "sensor", tracker.name, f"{base}/state", json_attributes_topic=f"{base}/attributes"
        )
        if (state := tracker.state) is not None:
            attributes = {"label": state.label, "confidence": state.confidence, "since": state.time}
            messages[f"{base}/attributes"] = json.dumps(attributes)
            messages[f"{base}/state"] = state_text(state.label)

        problems: dict[str, object] = {"drift": tracker.drift}
        if self._camera.model.facts.inspects:
            problems["defect"] = tracker.defect
        for kind, problem in problems.items():
            name = kind.capitalize() if tracker.name is None else f"{tracker.name} {kind}"
            options = {"entity_category": "diagnostic"} if kind == "drift" else {}
            topic = f"{base}/{kind}"
            messages |= self._entity(
                "binary_sensor", name, topic, device_class="problem", **options
            )
            messages[topic] = "ON" if problem else "OFF"
        return messages

    def _entity(self, platform: str, name: str | None, topic: str, **more: Any) -> dict[str, str]:
        """An entity without a name takes that of its device."""
        entity = _identifier(topic.removeprefix(self.base))
        config = {
            "name": name,
            "unique_id": f"{self._node}_{entity}",
            "state_topic": topic,
            "availability_topic": self.availability,
            "device": {
                "identifiers": [self._node],
                "name": self._camera.name,
                "manufacturer": "everlearn",
                "model": self._model_name,
            },
            "origin": self._origin,
            **more,
        }
        return {f"homeassistant/{platform}/{self._node}/{entity}/config": json.dumps(config)}


def state_text(label: str | None) -> str:
    if label is None:
        return UNKNOWN
    return f"{label} (class)" if label in _RESERVED else label[:_LONGEST_STATE]


def _identifier(topic: str) -> str:
    """Discovery allows only these characters, and names in other scripts must still differ."""
    words = re.findall(r"[A-Za-z0-9]+", topic)
    return "_".join([*words, hashlib.sha256(topic.encode()).hexdigest()[:8]])
