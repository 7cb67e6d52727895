"""The token, and the page's way to present it: a form that trades it for a cookie."""

import hmac
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from everlearn.core.errors import EverlearnError
from everlearn.store.review import ReviewFile

SESSION_SECONDS = 30 * 24 * 3600

_FORM = Path(__file__).parent / "page/sign-in.html"
_ENDED = "ended session"


def sign_in_page(wrong: bool = False, screen: str = "") -> Response:
    """It holds its own style, because the page's other files need the token too."""
    nonce = secrets.token_hex(16)
    text = _FORM.read_text(encoding="utf-8").replace("{nonce}", nonce).replace("{screen}", screen)
    text = text.replace("{problem}", "That is not this server's token." if wrong else "")
    policy = (
        f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; "
        "img-src data:; form-action 'self'; frame-ancestors 'none'"
    )
    headers = {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"}
    return HTMLResponse(text, 401, headers)


class Sessions:
    """A cookie is its end, a random part and their signature, so it outlasts a restart.

    Sessions that were ended early are noted in `file`, unless the server may write nothing.
    """

    def __init__(self, token: str, file: ReviewFile, read_only: bool) -> None:
        self._token, self._file, self._read_only = token.encode(), file, read_only
        # Browsers share cookies between ports, and two servers may have two tokens.
        self._cookie = f"everlearn-{self._signature('cookie')[:8]}"
        self._ended: set[str] = set()
        with suppress(EverlearnError):
            self._ended.update(file.marks(_ENDED))

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._is_token(given):
            return True
        return self._session(request) is not None

    def sign_in(self, request: Request, token: str, screen: str) -> Response:
        screen = screen.removeprefix("#")
        if not re.fullmatch(r"[a-z-]{1,20}", screen):
            screen = ""
        if not self._is_token(token):
            return sign_in_page(wrong=True, screen=screen)
        session = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        response = RedirectResponse(f"./#{screen}" if screen else "./", 303)
        value = f"{session}.{self._signature(session)}"
        return self._with_cookie(request, response, value, SESSION_SECONDS)

    def sign_out(self, request: Request) -> Response:
        if session := self._session(request):
            expired = {each for each in self._ended if _has_expired(each)}
            self._ended = self._ended - expired | {session}
            if not self._read_only:
                with suppress(EverlearnError):  # it has ended for this process all the same
                    self._file.set_marks(_ENDED, [session], expired)
        return self._with_cookie(request, Response(status_code=204), "", 0)

    def _session(self, request: Request) -> str | None:
        session, _, signature = request.cookies.get(self._cookie, "").rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(session).encode()):
            return None
        return None if session in self._ended or _has_expired(session) else session

    def _with_cookie(self, request: Request, response: Response, value: str, age: int) -> Response:
        """Without a path, a browser takes the page's own, whatever prefix a proxy has added."""
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            self._cookie, value, age, path=None, secure=secure, httponly=True, samesite="strict"
        )
        return response

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="backslashreplace"), self._token)

    def _signature(self, text: str) -> str:
        return hmac.new(self._token, f"everlearn {text}".encode(), "sha256").hexdigest()


def _has_expired(session: str) -> bool:
    return int(session.partition(".")[0]) <= time.time()
