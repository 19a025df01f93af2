from tests.engine.conftest import backend, scratch_folder  # noqa: F401
