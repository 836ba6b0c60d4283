"""Where a model's requests go, and with which key, proxy and certificates. All from one session."""

import base64
import ipaddress
import math
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from mmd.config.values import ModelChoice
from mmd.errors import MmError

STALL_SECONDS = 300.0
"""A large model on a CPU may read a long prompt for minutes before its first word."""
STALL_VARIABLE = "MM_MODEL_STALL_SECONDS"
_OLLAMA_PORT = 11434
_SHORTEST_SECRET = 4  # hiding a stand-in key such as "x" would garble every message


class Provider(Struct, frozen=True):
    url: str
    url_variable: str
    key_variable: str | None = None


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "ollama": Provider(f"http://127.0.0.1:{_OLLAMA_PORT}", "OLLAMA_HOST"),
}


class Endpoint(Struct, frozen=True):
    url: str
    """Without credentials or query, so it is safe to show."""
    title: str
    """What messages call the server."""
    stall_seconds: float
    query: str = ""
    headers: Mapping[str, str] = {}
    proxy: str | None = None
    certificates: tuple[str | None, str | None] = (None, None)
    """A file and a folder of trusted authorities; with neither, the system's."""
    socket: str | None = None
    secrets: tuple[str, ...] = ()
    """What a message must never repeat."""


def key_variable(choice: ModelChoice) -> str | None:
    """A provider's usual key never goes to an address that a file chose."""
    if choice.api_key_env or choice.base_url or choice.provider not in PROVIDERS:
        return choice.api_key_env
    return PROVIDERS[choice.provider].key_variable


def seconds_from(env: Mapping[str, str], variable: str, default: float) -> float:
    try:
        if 0 < (seconds := float(env.get(variable) or default)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise MmError(f"{variable} must be a number of seconds above zero")


def locate(choice: ModelChoice, env: Mapping[str, str]) -> Endpoint:
    provider = PROVIDERS[choice.provider]
    written = (choice.base_url or env.get(provider.url_variable, "")).strip() or provider.url
    if choice.provider == "ollama":
        written = _ollama_url(written)
    address = _parse(written, "baseUrl" if choice.base_url else provider.url_variable)
    url = _without_credentials(address)
    key = _key(choice, env, required=bool(choice.api_key_env) or url == provider.url)
    headers, secrets = {}, [key, address.query, unquote(address.password or "")]
    if address.username is not None:
        login = unquote(f"{address.username}:{address.password or ''}")
        secrets.append(base64.b64encode(login.encode(errors="replace")).decode())
        headers["Authorization"] = f"Basic {secrets[-1]}"
    if choice.provider == "anthropic":
        headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    title = f"the model server at {url}"
    if proxy := _proxy(address, env):
        title += f" (through the proxy {_without_credentials(proxy)})"
        secrets += [proxy.password or "", unquote(proxy.password or "")]
    return Endpoint(
        url,
        title,
        seconds_from(env, STALL_VARIABLE, STALL_SECONDS),
        address.query and f"?{address.query}",
        headers,
        proxy.geturl() if proxy else None,
        (env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None),
        secrets=tuple(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET),
    )


def _key(choice: ModelChoice, env: Mapping[str, str], required: bool) -> str:
    if not (variable := key_variable(choice)):
        return ""
    key = env.get(variable, "").strip()
    if required and not key:
        raise MmError(f"{choice} needs a key: set {variable}")
    if not (key.isascii() and key.isprintable()):
        raise MmError(f"{variable} holds a character that no key has")
    return key


def _parse(url: str, source: str) -> SplitResult:
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    except ValueError:
        pass
    raise MmError(f"{source} is not a valid http:// or https:// address")


def _without_credentials(address: SplitResult) -> str:
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"


def _ollama_url(written: str) -> str:
    """As Ollama reads it: `host`, `host:port`, `:port` or a URL."""
    if "://" not in written:
        host, slash, path = written.partition("/")
        if host.startswith(":"):
            host = f"127.0.0.1{host}"
        if ":" not in host.rpartition("]")[2]:
            host = f"{host}:{_OLLAMA_PORT}"
        written = f"http://{host}{slash}{path}"
    return written.rstrip("/").removesuffix("/v1")


def _proxy(address: SplitResult, env: Mapping[str, str]) -> SplitResult | None:
    names = [f"{address.scheme}_proxy", "all_proxy"]
    variable = next((v for name in names for v in (name, name.upper()) if env.get(v)), None)
    if not variable or _is_direct(address, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    return _parse(env[variable] if "://" in env[variable] else f"http://{env[variable]}", variable)


def _is_direct(address: SplitResult, no_proxy: str) -> bool:
    """A model on this machine is always reached directly: its prompts are meant to stay here."""
    host = address.hostname or ""
    local = "localhost 127.0.0.0/8 ::1 0.0.0.0"
    for entry in f"{local} {no_proxy}".lower().replace(",", " ").split():
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        except ValueError:
            names = (f".{host}", f".{host}:{address.port}")
            if entry == "*" or any(name.endswith(f".{entry.lstrip('*.')}") for name in names):
                return True
    return False
