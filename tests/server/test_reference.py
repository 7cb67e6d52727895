"""docs/http.md's table of routes comes from the code. Run this file to rewrite it."""

import re
from pathlib import Path

from fastapi import FastAPI

from everlearn.server.app import routes

PAGE = Path(__file__).parents[2] / "docs/http.md"


def with_table(page):
    (app := FastAPI()).include_router(routes())
    document, rows = app.openapi(), ["| Route | Options or fields | Purpose |", "|---|---|---|"]
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            names = [each["name"] for each in route.get("parameters", []) if each["in"] == "query"]
            for model in re.findall(r"schemas/(\w+)", str(route.get("requestBody"))):
                names += document["components"]["schemas"][model]["properties"]
            listed = ", ".join(f"`{name}`" for name in names)
            purpose = route["description"].partition("\n")[0].removesuffix(".")
            rows.append(f"| `{method.upper()} {path}` | {listed} | {purpose} |")
    return re.sub(r"\| Route .*?\n\n", lambda _: "\n".join(rows) + "\n\n", page, flags=re.DOTALL)


def test_the_table_of_routes_is_up_to_date():
    page = PAGE.read_text(encoding="utf-8")
    assert "`POST /predict`" in page
    assert page == with_table(page)


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
