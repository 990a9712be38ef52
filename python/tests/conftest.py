import os

import heapwise as hw
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HEAPWISE_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "cuda", "vulkan", "wgpu"])
def device(request):
    try:
        return hw.device(request.param)
    except hw.DeviceUnavailableError as reason:
        assert request.param not in os.environ.get("HEAPWISE_REQUIRE", "").split(","), reason
        pytest.skip(str(reason))
