"""Requests made up from the OpenAPI document, sound and unsound, never get a 5xx."""

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode


def test_no_generated_request_fails_the_server(shop):
    schema = schemathesis.openapi.from_dict(shop.ok("GET", "/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 30
    for operation in (each for each in operations if each.path != "/model.onnx"):  # too slow
        modes = [operation.as_strategy(generation_mode=mode) for mode in GenerationMode]

        @settings(max_examples=8)
        @given(st.one_of(modes))
        def answered(case):
            response = case.call(base_url=shop.url, allow_redirects=False)
            assert response.status_code < 500, response.text

        answered()


@pytest.mark.parametrize("body", [rb'{"old": "red", "new": "\ud800"}', b"\xff", b"[" * 100_000])
def test_json_that_no_generator_makes(shop, body):
    response = shop.post("/rename", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
