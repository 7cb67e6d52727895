"""The page's way to present the token: a form that trades it for a cookie."""

import hmac
import secrets
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

_FORM = Path(__file__).parent / "page/sign-in.html"


def sign_in_page(wrong: bool = False) -> Response:
    """It holds its own style, because the page's other files need the token too."""
    nonce = secrets.token_hex(16)
    text = _FORM.read_text(encoding="utf-8").replace("{nonce}", nonce)
    text = text.replace("{problem}", "That is not this server's token." if wrong else "")
    policy = (
        f"default-src 'none'; style-src 'nonce-{nonce}'; img-src data:; "
        "form-action 'self'; frame-ancestors 'none'"
    )
    headers = {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"}
    return HTMLResponse(text, 401, headers)


def start_session(request: Request, token: str) -> Response:
    response = RedirectResponse("./", 303)
    over_tls = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        _cookie(request), _session(token), httponly=True, samesite="strict", secure=over_tls
    )
    return response


def end_session(request: Request) -> Response:
    response = Response(status_code=204)
    response.delete_cookie(_cookie(request))
    return response


def has_session(request: Request, token: str) -> bool:
    given = request.cookies.get(_cookie(request), "")
    return hmac.compare_digest(given.encode(), _session(token).encode())


def _cookie(request: Request) -> str:
    """Browsers share cookies between ports, and two servers may have two tokens."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"everlearn-{port}" if port.isdecimal() else "everlearn"


def _session(token: str) -> str:
    """The same on every replica and after a restart. It ends when the token changes."""
    return hmac.new(token.encode(), b"everlearn session", "sha256").hexdigest()
