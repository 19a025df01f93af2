import http.client
import json
from contextlib import closing

import pytest

from cameleer_llm.testing import Simulator


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def post(sim):
    """Posts JSON on one connection, and returns the status and the body."""
    with closing(http.client.HTTPConnection("127.0.0.1", sim.port, timeout=10)) as connection:

        def post(path, body, headers=None):
            headers = {"anthropic-version": "2023-06-01"} if headers is None else headers
            connection.request("POST", path, json.dumps(body).encode(), headers)
            response = connection.getresponse()
            return response.status, response.read()

        yield post
