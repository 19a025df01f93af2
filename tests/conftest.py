import os
from pathlib import Path

import pytest

# No test may look for cloud credentials on the network.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's recordings and routes, which are read in place."""
    folder = os.environ.get("CAMELEER_SHARED")
    if not folder:
        pytest.skip("CAMELEER_SHARED does not name the folder of recordings and Camel routes")
    return Path(folder).resolve()
