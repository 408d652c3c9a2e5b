"""Check a loopback Discord's traffic, both ways, against Discord's own OpenAPI file.

assert_conforms(server.requests)    # skips the test if the sample is absent
"""

import functools
import json

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.needs import sample

UNDOCUMENTED = {"use_nested_fields"}  # discord.py adds it when it creates a forum post


@functools.cache
def _load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def assert_conforms(requests):
    requests = list(requests)
    assert requests, "there is no traffic to check"
    found = problems(requests)
    assert not found, "\n".join(found)


def problems(requests):
    spec = _load(sample("discord-openapi.json"))
    found = (
        f"{request.method} {request.route or request.path}: {problem}"
        for request in list(requests)
        if not request.path.startswith("/attachments/")  # the CDN is not part of the API
        for problem in _check(spec, request)
    )
    return list(dict.fromkeys(found))


def _check(spec, request):
    operation = spec["paths"].get(request.route, {}).get(request.method.lower())
    if operation is None:
        yield "no such operation, in the file or in the simulator"
        return
    known = {parameter["name"] for parameter in operation.get("parameters", [])}
    for name in request.query.keys() - known - UNDOCUMENTED:
        yield f"unknown query parameter {name}"
    # A body that the server called invalid is a test of that refusal.
    refused = request.status == 400 and request.response["code"] in (50035, 50109)
    if "requestBody" in operation and not refused:
        yield from _validate(spec, operation["requestBody"], _as_documented(request.body), "request")
    if request.status is None or request.status >= 500:
        return
    responses = operation["responses"]
    response = responses.get(str(request.status)) or responses.get(f"{request.status // 100}XX")
    if response is None:
        yield f"undocumented status {request.status}"
        return
    if "$ref" in response:
        response = spec["components"]["responses"][response["$ref"].rpartition("/")[2]]
    if "content" in response:
        yield from _validate(spec, response, request.response, "response")


def _as_documented(value, key=""):
    """discord.py sends ids as numbers, which Discord takes although the file says strings."""
    if isinstance(value, dict):
        component = "type" in value and key in ("components", "component", "accessory")
        return {k: v if component and k == "id" else _as_documented(v, k) for k, v in value.items()}
    if isinstance(value, list):
        return [_as_documented(item, key) for item in value]
    is_id = key in ("id", "users", "roles", "applied_tags") or key.endswith("_id")
    return str(value) if is_id and type(value) is int else value


def _validate(spec, described, value, side):
    schema = described["content"]["application/json"]["schema"] | {"components": spec["components"]}
    if error := best_match(Draft202012Validator(schema).iter_errors(value)):
        yield f"{side} at {error.json_path}: {error.message[:300]}"
