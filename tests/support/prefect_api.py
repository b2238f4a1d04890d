"""Requests to a real Prefect server's API."""

import base64
import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tests.support import eventually

PASSWORD = "admin:for-tests"


def request(url, body=None, password=PASSWORD, **headers):
    headers |= {"Authorization": f"Basic {base64.b64encode(password.encode()).decode()}"}
    data = None if body is None else json.dumps(body).encode()

    def attempt():
        try:
            return build_opener(ProxyHandler({})).open(
                Request(url, data, headers | {"Content-Type": "application/json"})
            )
        except HTTPError as error:
            # The server rolls back a write that meets another in SQLite, and answers 503.
            # Its own client then tries again.
            if error.code != 503:
                raise

    return eventually(attempt)


def api(server, path, body=None):
    with request(
        f"{server.api}/{path}", body, getattr(server, "auth_string", PASSWORD)
    ) as response:
        return json.load(response)


def within(server, kind, flow_run):
    return api(server, f"{kind}/filter", {"flow_runs": {"id": {"any_": [flow_run["id"]]}}})


def start_run(server, name, **parameters):
    deployment = api(server, f"deployments/name/{name}/{name}")
    path = f"deployments/{deployment['id']}/create_flow_run"
    return api(server, path, {"parameters": parameters})


def final_state(server, flow_run):
    def ended():
        state = api(server, f"flow_runs/{flow_run['id']}")["state"]
        return state["type"] in ("COMPLETED", "FAILED", "CRASHED") and state

    return eventually(ended, seconds=300)


def run_deployment(server, name, **parameters):
    return final_state(server, start_run(server, name, **parameters))
