import pytest

from tests.engine.conftest import backend, scratch_folder  # noqa: F401


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def store(request):
    return "sqlite:///state.db" if request.param == "sqlite" else request.getfixturevalue("postgres").url
