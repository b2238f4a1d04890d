"""Schemathesis on the server's own description of itself."""

import json

import pytest

from tests.support import run
from tests.support.team_server import serving

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


@pytest.mark.slow
def test_generated_requests_get_no_5xx_and_the_answers_that_are_described(tmp_path):
    with serving(tmp_path) as server:
        admin = server.caller("shop", "admin")
        admin.post("ingest", 201, text="Port 8080 is taken.")
        admin.post("teach", output="KeyError: 'port'", fix="Set the port.")
        schema = admin.http.get("/openapi.json").json()
        # With a made-up project, a request would end at the door.
        for model in schema["components"]["schemas"].values():
            if model.get("additionalProperties") is False and "project" in model["properties"]:
                model["properties"]["project"] = {"enum": ["shop"]}
        for operation in (
            operation for path in schema["paths"].values() for operation in path.values()
        ):
            for parameter in operation.get("parameters", ()):
                parameter["schema"] |= {"enum": ["shop"]} if parameter["name"] == "project" else {}
        (tmp_path / "openapi.json").write_text(json.dumps(schema))
        # These start a process each time.
        slow = ["--exclude-path-regex", "rebuild|verify|purge|memory/(ex|im)port"]
        options = [
            "--phases=coverage,fuzzing",
            "--max-examples=15",
            "--seed=1",
            f"--checks={CHECKS}",
            *slow,
        ]
        token = f"Authorization: {admin.http.headers['Authorization']}"
        command = ["run", "openapi.json", "--url", server.url, "--header", token, *options]
        run("schemathesis", *command, env={"no_proxy": "127.0.0.1"})
        assert len({line["route"] for line in server.lines() if line.get("status") == 200}) > 12
        assert admin.post("verify")["ok"]
