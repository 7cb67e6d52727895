from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, Relocation
from everlearn.cli.options import parse_assignments
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.log import note

if TYPE_CHECKING:
    from everlearn.live.watching import Watch

_MODEL = "A model file, or an exported .onnx. A change to it counts at once."
_SOURCE = (
    "An rtsp:// or http:// address, a camera's number, a video file or a folder. NAME=SOURCE "
    "names the camera. In an address, ${NAME} is that environment variable."
)
_REGION = "A part of the picture that gets its own state, in fractions or pixels. Repeat for more."
_HOLD = "How long a new state must last. 1 by default; with 0, every frame counts."
_KEEP = (
    "How many unknown, unsure and defective frames to keep in NAME.review beside the model, for "
    "the page's Review. 100 by default, or 0 for an .onnx."
)
_METRICS = "Offer Prometheus metrics at this port, on loopback unless a host is given."

CameraFps = Annotated[
    float | None, Option("--fps", metavar="N", help="Frames to look at each second. 2 by default.")
]
Hold = Annotated[float | None, Option(metavar="SECONDS", help=_HOLD)]
Broker = Annotated[
    str | None, Option(metavar="URL", help="An MQTT broker, as mqtt://USER:PASSWORD@HOST.")
]
Webhook = Annotated[str | None, Option(metavar="URL", help="POST each event to this address.")]


def watch(
    model: Annotated[str, Argument(metavar="MODEL", help=_MODEL)],
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCE)],
    region: Annotated[list[str] | None, Option(metavar="NAME=L,T,R,B", help=_REGION)] = None,
    fps: CameraFps = None,
    hold: Hold = None,
    mqtt: Broker = None,
    webhook: Webhook = None,
    metrics: Annotated[str | None, Option(metavar="[HOST:]PORT", help=_METRICS)] = None,
    keep: Annotated[int | None, Option(metavar="N", min=0, max=1000, help=_KEEP)] = None,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Follow a camera, and print a line of JSON whenever its state changes."""
    from everlearn.live.model import Model
    from everlearn.live.watching import Watch

    if "://" in model:
        raise InputError("Give the model first, and then the camera's address.")
    regions = [_parse_region(text) for text in region or []]
    watching = Watch([source], regions=regions, fps=fps, hold=hold, mqtt=mqtt, webhook=webhook)
    path = user_path(model)
    watching.use(Model.open(path, parse_assignments(assignments), device, keep), path)
    if metrics is not None:
        _offer_metrics(watching, metrics)
    with suppress(KeyboardInterrupt), closing(watching.events()) as events:
        for camera in watching.cameras.values():
            note(f"Watching {camera.name} at {camera.shown}", quiet=camera.source.is_recording)
        for event in events:
            print(event.to_json(), flush=True)


def _parse_region(text: str) -> tuple[str, str]:
    name, equals, box = text.partition("=")
    if not equals:
        raise InputError(f"--region needs a name, as in door=0.25,0,0.75,1, not {text!r}.")
    return name, box


def _offer_metrics(watching: "Watch", place: str) -> None:
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

    from everlearn.live.outputs.metrics import CameraMetrics

    host, _, port = place.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--metrics needs a port, or HOST:PORT, not {place!r}.")
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(CameraMetrics(list(watching.cameras.values())))
    try:
        start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"Cannot offer metrics at {place}: {error.strerror}.") from error
