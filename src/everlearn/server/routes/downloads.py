"""The model as a file."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from everlearn.server.service import Served, Service

router = APIRouter(tags=["Download"])


class Download(StreamingResponse):
    media_type = "application/octet-stream"


@router.get("/model.safetensors", response_class=Download)
async def download_model(service: Served) -> Download:
    """Download the model, with every lesson so far."""
    return await _download(service, ".safetensors", lambda path: service.full().save(path))


@router.get("/model.onnx", response_class=Download)
async def download_onnx(service: Served) -> Download:
    """Export the model to ONNX, and download it."""

    def write(path: Path) -> None:
        if service.exported:
            path.write_bytes(service.path.read_bytes())
        else:
            service.full().export(path)

    return await _download(service, ".onnx", write)


async def _download(service: Service, suffix: str, write: Callable[[Path], None]) -> Download:
    folder = TemporaryDirectory(prefix="everlearn-")  # it also goes when nothing refers to it
    path = Path(folder.name, f"model{suffix}")
    await service.reports.submit(lambda: write(path))

    def chunks() -> Iterator[bytes]:
        with folder, path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")

    name = quote(os.fsencode(service.path.stem + suffix))
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(path.stat().st_size),
    }
    return Download(chunks(), headers=headers)
