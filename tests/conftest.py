import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Other people's test files, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data in ../shared/data is absent")
    return folder
