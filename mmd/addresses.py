"""HTTP addresses: which are valid, how to show one, and which proxy a session reaches it by."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from mmd.errors import MmError

_THIS_MACHINE = "localhost 127.0.0.0/8 ::1 0.0.0.0"


def parse_address(url: str, source: str) -> SplitResult:
    """Parse a URL. An error names `source` and not the URL, which may hold a password."""
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    except ValueError:
        pass
    raise MmError(f"{source} is not a valid http:// or https:// address")


def without_credentials(address: SplitResult) -> str:
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"


def proxy_for(address: SplitResult, env: Mapping[str, str]) -> SplitResult | None:
    names = [f"{address.scheme}_proxy", "all_proxy"]
    variable = next((v for name in names for v in (name, name.upper()) if env.get(v)), None)
    if not variable or _is_direct(address, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    proxy = env[variable]
    return parse_address(proxy if "://" in proxy else f"http://{proxy}", variable)


def is_this_machine(url: str) -> bool:
    try:
        return _is_direct(urlsplit(url), "")
    except ValueError:
        return False


def _is_direct(address: SplitResult, no_proxy: str) -> bool:
    """Return whether to skip the proxy. Requests for this machine never leave it."""
    host = address.hostname or ""
    for entry in f"{_THIS_MACHINE} {no_proxy}".lower().replace(",", " ").split():
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        except ValueError:
            names = (f".{host}", f".{host}:{address.port}")
            if entry == "*" or any(name.endswith(f".{entry.lstrip('*.')}") for name in names):
                return True
    return False
