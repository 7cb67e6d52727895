"""Each event as a POST of JSON, in order."""

import base64
import threading
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any

from everlearn.core.log import warn
from everlearn.live.addresses import Address
from everlearn.live.events import Event
from everlearn.live.outputs.outbox import Outbox
from everlearn.live.sources.web import failure

_TIMEOUT, _FIRST_RETRY, _LAST_RETRY = 10.0, 0.25, 4.0
_EVENT_REFUSED = (400, 413, 415, 422)  # sending it again would not help, and would block the rest


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and the event would be lost without a word."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Webhook:
    def __init__(self, address: Address) -> None:
        self.outbox = Outbox()
        self._address, self._opener = address, urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "everlearn"}
        if address.user:
            login = base64.b64encode(f"{address.user}:{address.password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        self._problem: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._deliver, name="everlearn-webhook", daemon=True)
        self._thread.start()

    def close(self, patience: float | None) -> None:
        """Wait for what is left, as long as the receiver takes it."""
        self.outbox.close()
        self._closing.set()
        self._thread.join(patience)

    def _deliver(self) -> None:
        retry = _FIRST_RETRY
        while (event := self.outbox.take()) is not None:
            if self._post(event):
                retry = _FIRST_RETRY
                continue
            if self._closing.is_set():
                warn(f"Not all events reached the webhook at {self._address}.")
                return
            self._closing.wait(retry)
            self.outbox.put_back(event)
            retry = min(2 * retry, _LAST_RETRY)

    def _post(self, event: Event) -> bool:
        """False if it is worth another try."""
        body = event.to_json().encode()
        request = urllib.request.Request(self._address.url(), body, self._headers)
        try:
            self._opener.open(request, timeout=_TIMEOUT).close()
        except urllib.error.HTTPError as error:
            self._warn(f"It answers with the status {error.code}.")
            return error.code in _EVENT_REFUSED
        except (OSError, HTTPException, ValueError) as error:
            self._warn(failure(error))
            return False
        self._problem = None
        return True

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            warn(f"The webhook at {self._address} takes no events. {problem}")
        self._problem = problem
