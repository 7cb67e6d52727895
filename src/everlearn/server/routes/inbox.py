"""The pile of `serve --inbox`. Both jobs go on after the answer, and `/status` follows them."""

from fastapi import APIRouter
from starlette.exceptions import HTTPException

from everlearn.server.inbox import Inbox, InboxStatus
from everlearn.server.service import Service, Writable

router = APIRouter(prefix="/inbox", tags=["Review"])


@router.post("/next", status_code=202)
def choose_again(service: Writable) -> InboxStatus:
    """Choose the inbox's best images anew."""
    inbox = _inbox(service)
    inbox.choose()
    return inbox.status()


@router.post("/sort", status_code=202)
def sort_inbox(service: Writable) -> InboxStatus:
    """Copy the inbox into a folder for each answer."""
    inbox = _inbox(service)
    inbox.sort()
    return inbox.status()


def _inbox(service: Service) -> Inbox:
    if service.inbox is None:
        raise HTTPException(404, "This server was started without --inbox.")
    service.current()
    return service.inbox
