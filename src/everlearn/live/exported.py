"""An exported model that follows its file, as a shared classifier does."""

import secrets
import threading
from pathlib import Path
from typing import Any

from everlearn.classifier.export.exported import ExportedClassifier
from everlearn.classifier.results import Prediction


class ExportedFile:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._model = ExportedClassifier(path)
        self._version = self._stat()
        self.revision = secrets.token_hex(8)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def refresh(self) -> bool:
        if (version := self._stat()) == self._version or not self._lock.acquire(blocking=False):
            return False
        try:
            self._model, self._version = ExportedClassifier(self._path), version
            self.revision = secrets.token_hex(8)
        finally:
            self._lock.release()
        return True

    def predict_and_embed(self, images: Any, **options: Any) -> list[tuple[Prediction, None]]:
        """An export gives no embeddings."""
        return [(found, None) for found in self._model.predict(images, strict=True, **options)]

    def _stat(self) -> tuple[int, ...]:
        found = self._path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
