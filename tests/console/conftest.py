import pytest

from cameleer_llm.server import keyring
from tests.server.shop import Shop


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setattr(keyring, "LOOK_EVERY_SECONDS", 0.02)
    return Shop()
