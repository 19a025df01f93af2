from tests.server.conftest import in_an_empty_folder, shop  # noqa: F401
