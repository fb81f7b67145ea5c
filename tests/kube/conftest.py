import os

import pytest

from tests.kube.mocks import Servers


@pytest.fixture(autouse=True)
def no_ambient_proxy(monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def servers(tmp_path):
    async with Servers(tmp_path) as servers:
        yield servers
