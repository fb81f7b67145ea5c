import pytest

from tests.taints.harness import Harness, configuration


@pytest.fixture
async def controller(admin, proxy, connect):
    """`async with controller(*rules, **fields)` is one term of a new controller, which talks through `proxy`."""
    client = await connect(proxy.kubeconfig)
    return lambda *rules, **fields: Harness(configuration(*rules, **fields), client, cache_client=admin.client).term()
