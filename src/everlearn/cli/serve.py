import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from everlearn.cli.model_options import Device
from everlearn.cli.options import Assignments, parse_assignments
from everlearn.cli.watch import Broker, CameraFps, Hold, Webhook
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.text import counted, printable

_MODEL = "A model file, which is created if need be, or an exported .onnx."
_HOST = "Any address but loopback needs a token in EVERLEARN_TOKEN."
_KEEP = "How many images to keep for review. 100 by default, and 0 if read-only."
_INBOX = "A folder of unlabelled images, whose best ones Review offers."
_CAMERA = "A camera to follow, as for watch. Repeat for more."
_INSPECT = "Create a model that learns good parts alone, and finds defects."
_FAST = "Create a model that answers sooner, at some cost in accuracy."


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help=_MODEL)],
    host: Annotated[str, Option(metavar="H", help=_HOST)] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 takes a free one.")] = 8000,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    fast: Annotated[bool, Option("--fast", help=_FAST)] = False,
    inspect: Annotated[bool, Option("--inspect", help=_INSPECT)] = False,
    keep: Annotated[int | None, Option(metavar="N", min=0, max=1000, help=_KEEP)] = None,
    inbox: Annotated[Path | None, Option(metavar="DIR", help=_INBOX)] = None,
    camera: Annotated[list[str] | None, Option(metavar="[NAME=]SOURCE", help=_CAMERA)] = None,
    fps: CameraFps = None,
    hold: Hold = None,
    mqtt: Broker = None,
    webhook: Webhook = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach and use a model from a browser, or from any program over HTTP."""
    from everlearn import Classifier
    from everlearn.live.exported import ExportedFile
    from everlearn.live.watching import Watch
    from everlearn.server.allocator import return_freed_memory
    from everlearn.server.listening import address, http_server, listen
    from everlearn.server.service import Service

    path, settings = user_path(model), parse_assignments(assignments)
    token = os.environ.get("EVERLEARN_TOKEN", "").strip() or None
    if token and not (token.isascii() and token.isprintable()):
        raise InputError("EVERLEARN_TOKEN must be plain ASCII, because it is sent in a header.")
    is_exported, folder = path.suffix.lower() == ".onnx", user_path(inbox) if inbox else None
    if folder and (read_only or is_exported):
        raise InputError("An inbox is for labelling, so it needs a model that can be taught.")
    if folder and not folder.is_dir():
        raise InputError(f"The inbox {inbox} is not a folder.")
    if not camera and any(each is not None for each in (fps, hold, mqtt, webhook)):
        raise InputError("--fps, --hold, --mqtt and --webhook need a --camera.")
    watch = Watch(camera or [], fps=fps, hold=hold, mqtt=mqtt, webhook=webhook, replay=True)
    return_freed_memory()
    with listen(host, port, token) as listener:
        is_new = not path.exists()  # said aloud, because its name may be a typo
        classifier: Any
        if is_exported:
            if settings or fast or inspect:
                raise InputError("An exported model takes no --set, --fast or --inspect.")
            classifier = ExportedFile(path)
        else:
            classifier = Classifier.shared(
                path,
                settings=settings,
                defaults={"classifier.thumbnails": True},
                fast=fast,
                inspect=inspect,
                device=device,
                create=not read_only,
            )
        service = Service(
            classifier, path, read_only=read_only, keep=keep, token=token, inbox=folder, watch=watch
        )
        server, classes = http_server(service), classifier.classes
        size = counted(len(classes), "class")
        size += "" if service.exported else f", {counted(sum(classes.values()), 'image')}"
        state = ("a new model" if is_new else size) + (", read-only" if service.read_only else "")
        print(printable(f"Serving {model} ({state}) at {address(listener)}"), flush=True)
        with suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down
            server.run([listener])
