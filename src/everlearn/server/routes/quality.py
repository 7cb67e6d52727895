"""How good the model is, estimated by cross-validation on the images that it was taught."""

from typing import Annotated

from fastapi import APIRouter, Query

from everlearn.classifier.results import Evaluation, Suspect, Tuning
from everlearn.server import edits
from everlearn.server.schemas import Body, Change, Fraction
from everlearn.server.service import Served, Writable
from everlearn.server.uploads import as_sent

router = APIRouter(tags=["Quality"])


class Tune(Body):
    precision: Fraction


@router.get("/evaluate")
async def evaluate(service: Served) -> Evaluation:
    """Estimate the accuracy, as `everlearn evaluate --json` does without a source."""
    return await service.reports.submit(lambda: service.full().evaluate())


@router.get("/audit")
async def audit(
    service: Served, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> list[Suspect]:
    """List the taught images, most suspect first. A score over 0.5 is probably a wrong label."""
    suspects = await service.reports.submit(lambda: service.full().audit())
    return as_sent(suspects[:limit])


@router.get("/tune")
async def preview_tuning(service: Served, precision: Fraction = 0.95) -> Tuning:
    """Show what a precision would cost, with the whole curve. It changes nothing."""
    return await service.reports.submit(lambda: service.full().tune(precision, dry_run=True))


@router.post("/tune")
async def tune(service: Writable, body: Tune) -> Change:
    """Answer only when sure enough for this precision. 0 clears it."""
    return await service.edit(lambda classifier: edits.tune(classifier, body.precision))
