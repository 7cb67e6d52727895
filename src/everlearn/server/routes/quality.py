"""How good the model is, estimated by cross-validation on the images that it was taught."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from everlearn.classifier.results import Evaluation, InspectionReport, Suspect, Tuning
from everlearn.core.errors import InputError
from everlearn.server.schemas import Body, Changed, Fraction, Ids, Name
from everlearn.server.service import Served, Writable
from everlearn.server.uploads import as_sent

router = APIRouter(tags=["Quality"])


class Tune(Body):
    precision: Fraction | None = Field(None, description="0 clears it.")
    false_rejects: Fraction | None = Field(None, description="For an inspecting model.")


class Confirm(Body):
    images: Ids
    label: Name
    confirmed: bool = True


@dataclass(frozen=True)
class Audited(Suspect):
    confirmed: bool
    """Someone has found the label right."""


@router.get("/evaluate")
async def evaluate(service: Served) -> Evaluation | InspectionReport:
    """Estimate the accuracy."""
    return await service.reports.submit(lambda: service.full().evaluate())


@router.get("/audit")
async def audit(
    service: Served,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    label: Name | None = None,
    suggested: Name | None = None,
) -> list[Audited]:
    """List the taught images, most suspect first."""

    def work() -> list[Audited]:
        suspects = [
            each
            for each in service.full().audit()
            if label in (None, each.label) and suggested in (None, each.suggested)
        ]
        confirmed = service.marks.confirmed()
        return [
            Audited(**asdict(each), confirmed=(each.id, each.label) in confirmed)
            for each in as_sent(suspects[:limit])
        ]

    return await service.reports.submit(work)


@router.post("/audit/confirm", status_code=204)
async def confirm(service: Writable, body: Confirm) -> None:
    """Note that suspects' labels are right."""

    def work() -> None:
        taught = {sample.id for sample in service.full().samples(body.label)}
        if strangers := set(body.images) - taught:
            raise InputError(f"The class {body.label!r} has no image {min(strangers)!r}.")
        service.marks.confirm(body.images, body.label, body.confirmed)

    await service.changes.submit(work)


@router.get("/tune")
async def preview_tuning(service: Served, precision: Fraction = 0.95) -> Tuning:
    """Show what a precision would cost."""
    return await service.reports.submit(lambda: service.full().tune(precision, dry_run=True))


@router.post("/tune")
async def tune(service: Writable, body: Tune) -> Changed:
    """Set the precision, or the share of good parts to reject."""
    if (body.precision is None) == (body.false_rejects is None):
        raise InputError("Give either precision or false_rejects.")
    if (precision := body.precision) is not None:
        return await service.change(lambda model: model.tune(precision))
    return await service.change(lambda model: model.tune_rejects(body.false_rejects))
