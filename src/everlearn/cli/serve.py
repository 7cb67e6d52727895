import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from everlearn.cli.model_options import Device
from everlearn.cli.options import Assignments, parse_assignments
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.text import counted, printable

_MODEL = "A safetensors file, which is created if need be, or an exported .onnx."
_HOST = "Any address but loopback needs a token in EVERLEARN_TOKEN."
_KEEP = "How many unknown and unsure images to hold in memory for review. 100 by default."
_FAST = "Create a model that answers sooner, at some cost in accuracy."


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help=_MODEL)],
    host: Annotated[str, Option(metavar="H", help=_HOST)] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 takes a free one.")] = 8000,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every change.")] = False,
    fast: Annotated[bool, Option("--fast", help=_FAST)] = False,
    keep: Annotated[int | None, Option(metavar="N", min=0, max=1000, help=_KEEP)] = None,
    device: Device = "auto",
    assignments: Assignments = None,
) -> None:
    """Teach and use a model from a browser, or from any program over HTTP."""
    from everlearn import Classifier
    from everlearn.server.listening import address, http_server, listen
    from everlearn.server.service import ExportedFile, Service

    path, settings = user_path(model), parse_assignments(assignments)
    token = os.environ.get("EVERLEARN_TOKEN", "").strip() or None
    if token and not (token.isascii() and token.isprintable()):
        raise InputError("EVERLEARN_TOKEN must be plain ASCII, because it is sent in a header.")
    with listen(host, port, token) as listener:
        is_new = not path.exists()  # said aloud, because its name may be a typo
        classifier: Any
        if path.suffix.lower() == ".onnx":
            if settings or fast:
                raise InputError("An exported model takes neither --set nor --fast.")
            classifier = ExportedFile(path)
        else:
            classifier = Classifier.shared(
                path,
                settings=settings,
                defaults={"classifier.thumbnails": True},
                fast=fast,
                device=device,
                create=not read_only,
            )
        service = Service(classifier, path, read_only=read_only, keep=keep, token=token)
        server, classes = http_server(service), classifier.classes
        size = counted(len(classes), "class")
        size += "" if service.exported else f", {counted(sum(classes.values()), 'image')}"
        state = ("a new model" if is_new else size) + (", read-only" if service.read_only else "")
        print(printable(f"Serving {model} ({state}) at {address(listener)}"), flush=True)
        with suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down
            server.run([listener])
