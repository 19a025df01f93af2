import pytest

from cameleer_llm.store import Store


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.db"
    return request.getfixturevalue("postgres").url


@pytest.fixture
async def open_store():
    """Each has a connection of its own, as a separate node would."""
    opened = []

    def open_store(url):
        opened.append(Store(url))
        return opened[-1]

    yield open_store
    for store in opened:
        await store.close()
