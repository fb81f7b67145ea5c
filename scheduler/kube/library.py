"""The parts of kubernetes_asyncio that Berth uses, imported without the generated models and APIs.

Importing anything from that package runs `__init__` files that load about a thousand generated modules. Those three
files are put off until something asks for a name that they define, so a plugin can still use the whole library.
"""

import importlib.util
import sys
from types import ModuleType


def _defer(name: str) -> ModuleType:
    """Register a package whose submodules can be imported, but whose `__init__` runs on first use."""
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    package, loader = importlib.util.module_from_spec(spec), spec.loader

    def finish_import(attribute: str) -> object:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = finish_import
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
    return package


_defer("kubernetes_asyncio")
_client = _defer("kubernetes_asyncio.client")
_defer("kubernetes_asyncio.client.models")

# The order matters: each import finds what it needs from `kubernetes_asyncio.client` already in place.
# ruff: noqa: E402
# isort: off
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.client.api_client import ApiClient

vars(_client).update(ApiClient=ApiClient, Configuration=Configuration)

from kubernetes_asyncio.config.config_exception import ConfigException
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader

__all__ = [
    "ConfigException",
    "ConfigNode",
    "Configuration",
    "InClusterConfigLoader",
    "KubeConfigLoader",
    "RESTClientObject",
]
