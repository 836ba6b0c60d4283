"""Where a model's requests go, and with which key, proxy and certificates. All from one session."""

import math
from collections.abc import Mapping

from msgspec import Struct

from mmd.addresses import parse_address, proxy_for, without_credentials
from mmd.cache import LruCache
from mmd.config.values import ModelChoice
from mmd.errors import ConfigError, MmError, ModelError
from mmd.masking import basic_login, secrets_in
from mmd.variables import expand, secret_headers, variables_in

STALL_SECONDS = 300.0
"""A large model on a CPU may read a long prompt for minutes before its first word."""
STALL_VARIABLE = "MM_MODEL_STALL_SECONDS"
_ENDPOINTS_KEPT = 16
_OLLAMA_PORT = 11434
_ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
"""Gateways to Anthropic's API want this one as a bearer token."""


class Provider(Struct, frozen=True):
    url: str
    url_variable: str
    key_variables: tuple[str, ...] = ()


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", _ANTHROPIC_TOKEN)
    ),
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
    """What messages must never repeat."""

    @property
    def is_secure(self) -> bool:
        """Whether the server or the proxy is reached over TLS."""
        return self.url.startswith("https:") or (self.proxy or "").startswith("https:")


def key_sources(choice: ModelChoice) -> tuple[str, ...]:
    """Return the variables that may hold this model's key.

    A provider's usual key never goes to an address that a file chose.
    """
    if choice.api_key_env:
        return (choice.api_key_env,)
    if choice.api_key_command or choice.base_url or choice.provider not in PROVIDERS:
        return ()
    return PROVIDERS[choice.provider].key_variables


def key_variables(choice: ModelChoice, env: Mapping[str, str]) -> set[str]:
    """Return the variables to withhold from commands: those with credentials for a model."""
    addresses = (provider.url_variable for provider in PROVIDERS.values())
    names = {name for name in addresses if "@" in env.get(name, "") or "?" in env.get(name, "")}
    return names.union(key_sources(choice), variables_in(secret_headers(choice.headers)))


def seconds_from(env: Mapping[str, str], variable: str, default: float) -> float:
    try:
        if 0 < (seconds := float(env.get(variable) or default)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise MmError(f"{variable} must be a number of seconds above zero")


def written_url(choice: ModelChoice, env: Mapping[str, str]) -> str:
    """Return the server's address as the user gave it, not yet checked."""
    provider = PROVIDERS[choice.provider]
    written = (choice.base_url or env.get(provider.url_variable, "")).strip() or provider.url
    return _ollama_url(written) if choice.provider == "ollama" else written


class Endpoints:
    """Keeps each model's latest endpoint, since a client's sessions all ask for the same one."""

    def __init__(self) -> None:
        self._latest = LruCache[str, tuple[object, Endpoint]](_ENDPOINTS_KEPT)

    def get(self, choice: ModelChoice, env: Mapping[str, str], command_key: str = "") -> Endpoint:
        inputs = (choice, env, command_key)
        latest = self._latest.get(choice.name)
        if not (latest and latest[0] == inputs):
            latest = inputs, locate(*inputs)
            self._latest.put(choice.name, latest)
        return latest[1]


def locate(choice: ModelChoice, env: Mapping[str, str], command_key: str = "") -> Endpoint:
    """Work out a model's endpoint. `command_key` is what its `apiKeyCommand` printed."""
    provider = PROVIDERS[choice.provider]
    source = "baseUrl" if choice.base_url else provider.url_variable
    address = parse_address(written_url(choice, env), source)
    url = without_credentials(address)
    keys = _keys(choice, env, required=bool(choice.api_key_env) or url == provider.url)
    if command_key:
        keys = {"": command_key}
        if choice.provider == "anthropic" and url != provider.url:  # a gateway may want either
            keys[_ANTHROPIC_TOKEN] = command_key
    own_headers, header_secrets = _own_headers(choice, env)
    headers = {"authorization": f"Basic {login}"} if (login := basic_login(address)) else {}
    headers |= _provider_headers(choice, keys) | own_headers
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
        secrets=(*keys.values(), *header_secrets, *secrets_in(address), *secrets_in(proxy)),
    )


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _keys(choice: ModelChoice, env: Mapping[str, str], required: bool) -> dict[str, str]:
    """Return the keys that are set, by their variables."""
    variables = key_sources(choice)
    keys = {name: key for name in variables if (key := env.get(name, "").strip())}
    if required and variables and not keys:
        raise ModelError(f"{choice} needs a key: set {variables[0]}")
    for name, key in keys.items():
        if not fits_a_header(key):
            raise ModelError(f"{name} holds a character that no key has")
    return keys


def _provider_headers(choice: ModelChoice, keys: Mapping[str, str]) -> dict[str, str]:
    is_anthropic = choice.provider == "anthropic"
    headers = {"anthropic-version": "2023-06-01"} if is_anthropic else {}
    for variable, key in keys.items():
        if is_anthropic and variable != _ANTHROPIC_TOKEN:
            headers["x-api-key"] = key
        else:
            headers["authorization"] = f"Bearer {key}"
    return headers


def _own_headers(choice: ModelChoice, env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the model's `headers` with their variables filled in, and the secrets among them."""
    if not choice.headers:
        return {}, []
    headers = {}
    for name, written in choice.headers.items():
        header = f"{choice.origin}: the header {name}"
        headers[name.lower()] = value = expand(written, env, header).strip()
        if not value.isprintable():
            raise ConfigError(f"{header} gets a control character from {written}")
    secrets = [value.rpartition(" ")[2] for value in secret_headers(headers)]
    secrets += (env.get(name, "").strip() for name in variables_in(choice.headers.values()))
    return headers, secrets


def _ollama_url(written: str) -> str:
    """Read an address as Ollama does: `host`, `host:port`, `:port` or a URL."""
    if "://" not in written:
        host, slash, path = written.partition("/")
        if host.startswith(":"):
            host = f"127.0.0.1{host}"
        if ":" not in host.rpartition("]")[2]:
            host = f"{host}:{_OLLAMA_PORT}"
        written = f"http://{host}{slash}{path}"
    return written.rstrip("/").removesuffix("/v1")
