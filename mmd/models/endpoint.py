"""Where a model's requests go, and with which key, proxy and certificates. All from one session."""

import math
from collections.abc import Mapping

from msgspec import Struct

from mmd.addresses import parse_address, proxy_for, without_credentials
from mmd.config.values import ModelChoice
from mmd.errors import MmError
from mmd.masking import basic_login, secrets_in

STALL_SECONDS = 300.0
"""A large model on a CPU may read a long prompt for minutes before its first word."""
STALL_VARIABLE = "MM_MODEL_STALL_SECONDS"
_OLLAMA_PORT = 11434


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


def key_variables(choice: ModelChoice, env: Mapping[str, str]) -> set[str]:
    """The variable with this model's key, and the providers' addresses that hold credentials."""
    addresses = (provider.url_variable for provider in PROVIDERS.values())
    names = {name for name in addresses if any(mark in env.get(name, "") for mark in "@?")}
    own = key_variable(choice)
    return names | {own} if own else names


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
    address = parse_address(written, "baseUrl" if choice.base_url else provider.url_variable)
    url = without_credentials(address)
    key = _key(choice, env, required=bool(choice.api_key_env) or url == provider.url)
    headers = {"Authorization": f"Basic {login}"} if (login := basic_login(address)) else {}
    if choice.provider == "anthropic":
        headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    title = f"the model server at {url}"
    if proxy := proxy_for(address, env):
        title += f" (through the proxy {without_credentials(proxy)})"
    return Endpoint(
        url,
        title,
        seconds_from(env, STALL_VARIABLE, STALL_SECONDS),
        address.query and f"?{address.query}",
        headers,
        proxy.geturl() if proxy else None,
        (env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None),
        secrets=(key, *secrets_in(address), *secrets_in(proxy)),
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
