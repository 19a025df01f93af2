import pytest

from cameleer_llm import Agent, Model


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def agent(sim):
    """Builds agents that share the folder's store, as separate processes would."""
    built = []

    def build(*tools, model=None, **options):
        built.append(Agent(model or Model(sim.endpoint("anthropic"), retry_delay=0), tools=tools, **options))
        return built[-1]

    yield build
    for each in built:
        await each.aclose()
