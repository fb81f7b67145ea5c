"""Chooses the proxy for an address by the rules of Go's HTTP client, which kubectl uses.

Python's own rules differ: they know no CIDR ranges in NO_PROXY, and send loopback addresses to the proxy.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from scheduler.kube.errors import CredentialsError


def proxy_for(url: str, *, proxy_url: str = "") -> str | None:
    """The cluster's `proxy_url` if it has one, else what the environment says for `url`."""
    source, proxy = "proxy-url", proxy_url
    if not proxy:
        source = f"{urlsplit(url).scheme.upper()}_PROXY"
        proxy = _variable(source)
        if not proxy or _is_exempt(url):
            return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if proxy.lower().startswith("socks"):
        raise CredentialsError(f"{source} names a SOCKS proxy, which Berth cannot use; use an HTTP proxy")
    with suppress(ValueError):
        address = urlsplit(proxy)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return proxy
    raise CredentialsError(f"{source} must be a URL such as http://host:3128")  # Its value may hold a password.


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(url: str) -> bool:
    address = urlsplit(url)
    host, port = address.hostname or "", address.port or (443 if address.scheme == "https" else 80)
    ip = _ip(host)
    if address.netloc.partition(":")[0] == "localhost" or (ip and ip.is_loopback):
        return True
    return any(_matches(entry.strip(), host, port) for entry in _variable("NO_PROXY").lower().split(","))


def _matches(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    ip = _ip(host)
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return ip is not None and ip in network
    name, _, only_port = entry.rpartition(":") if ":" in entry else (entry, "", "")
    if not name or only_port not in ("", str(port)):
        return False
    if ip:
        return ip == _ip(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
