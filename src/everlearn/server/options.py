"""An option that a route would ignore is refused, because its sender meant something else."""

from starlette.exceptions import HTTPException
from starlette.requests import Request


async def refuse_stray_options(request: Request) -> None:
    """Or `/learn?label=salt&pepper` would teach "salt", and `/undo?lesson=1` another lesson."""
    given = request.query_params
    known = [option.alias for option in request.scope["route"].dependant.query_params]
    for name in given:
        if name not in known:
            choices = f"Choose from: {', '.join(known)}." if known else "This route takes none."
            raise HTTPException(422, f"Unknown option {name!r} in the address. {choices}")
        if len(given.getlist(name)) > 1:
            raise HTTPException(422, f"The option {name!r} is given more than once.")
