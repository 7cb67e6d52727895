"""The model as a file."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from everlearn.server.scratch import scratch_folder
from everlearn.server.service import Served, Service

router = APIRouter(tags=["Download"])


class Download(StreamingResponse):
    media_type = "application/octet-stream"


@router.get("/model.everlearn", response_class=Download)
async def download_model(service: Served) -> Download:
    """Download a copy to share: no paths, notes, thumbnails or removed images."""
    return await _download(service, ".everlearn", lambda path: service.full().export(path))


@router.get("/backup", response_class=Download)
async def download_backup(service: Served) -> Download:
    """Download the whole model."""
    return await _download(service, "-backup.everlearn", lambda path: service.full().save(path))


@router.get("/model.onnx", response_class=Download)
async def download_onnx(service: Served) -> Download:
    """Download the ONNX export."""

    def write(path: Path) -> None:
        if service.exported:
            shutil.copyfile(service.path, path)
        else:
            service.full().export(path)

    return await _download(service, ".onnx", write)


async def _download(service: Service, ending: str, write: Callable[[Path], None]) -> Download:
    def written() -> BinaryIO:
        """The open file outlasts its folder, and goes when it is closed."""
        with scratch_folder() as folder:
            write(path := folder / f"model{ending}")
            return path.open("rb")

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**18), b"")

    file = await service.reports.submit(written)
    name = quote(os.fsencode(service.path.stem + ending))
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(os.fstat(file.fileno()).st_size),
    }
    return Download(chunks(), headers=headers)
