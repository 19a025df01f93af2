import os
import re
from pathlib import Path

import pytest

from cameleer_llm.testing import Simulator
from tests.servers import Postgres, Redis

# No test may look for cloud credentials on the network.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
AMBIENT = re.compile(
    r"(?i)_API_KEY$|_PROXY$|^HF_TOKEN$|^(AZURE|GOOGLE)_|^AWS_(?!EC2_)|^CAMELEER_(CACHE|CONFIG|STORE)$"
)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's recordings and routes, which are read in place."""
    folder = os.environ.get("CAMELEER_SHARED")
    if not folder:
        pytest.skip("CAMELEER_SHARED does not name the folder of recordings and Camel routes")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """A developer's own keys, proxy and config must not reach a test."""
    for name in list(os.environ):
        if AMBIENT.search(name):
            monkeypatch.delenv(name)


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """A running server, whose `url` names an empty database."""
    postgres_server.drop_databases()
    postgres_server.new_database()
    return postgres_server


@pytest.fixture
def redis_server():
    """An empty server. `restart("--maxmemory", "10mb")` gives it other settings."""
    with Redis() as server:
        yield server
