"""OpenTelemetry's standard variables. A value that mm cannot use raises `MmError`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from mmclient import contract
from mmd.addresses import parse_address, proxy_for, without_credentials
from mmd.errors import MmError

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURING = ("true", "span_only", "span_and_event")
_RELEVANT = ("OTEL_", "SSL_CERT_")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_DEFAULT_TIMEOUT_MS = 10_000

Pairs = tuple[tuple[str, str], ...]


class Destination(Struct, frozen=True, cache_hash=True):
    """A collector, and how to send to it."""

    url: str
    shown: str
    """Its address without the secrets that it may hold."""
    headers: Pairs
    is_json: bool
    gzip: bool
    timeout_seconds: float
    proxy: str | None
    authorities: tuple[str | None, str | None]
    """A file and a folder of the certificates to trust."""
    identity: tuple[str | None, str | None]
    """The client's certificate and key."""


class Settings(Struct, frozen=True):
    destination: Destination
    resource: Pairs
    captures_content: bool
    sampled_share: float
    follows_parent: bool
    """Whether a parent's sampling decision comes before `sampled_share`."""


def read_settings(env: Mapping[str, str]) -> Settings | None:
    """Return the settings, or None if traces are switched off."""
    relevant = (
        (name, value)
        for name, value in env.items()
        if name.startswith(_RELEVANT) or name.endswith(("_proxy", "_PROXY"))
    )
    return _parse(tuple(relevant))


@lru_cache(maxsize=16)
def _parse(variables: Pairs) -> Settings | None:
    env = {name: value.strip() for name, value in variables if value.strip()}
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if "otlp" not in re.split(r"\s*,\s*", env.get("OTEL_TRACES_EXPORTER", "otlp").lower()):
        return None
    resource = {"service.name": "mm", "service.version": contract.VERSION}
    resource |= _pairs(env, "OTEL_RESOURCE_ATTRIBUTES")
    resource["service.name"] = env.get("OTEL_SERVICE_NAME", resource["service.name"])
    captures = env.get(CAPTURE_VARIABLE, "").lower() in _CAPTURING
    return Settings(_destination(env), tuple(resource.items()), captures, *_sampler(env))


def _destination(env: Mapping[str, str]) -> Destination:
    source = _variable(env, "ENDPOINT")
    address = parse_address(env.get(source, ""), source)
    if "_TRACES_" not in source:
        address = address._replace(path=f"{address.path.rstrip('/')}/v1/traces")
    proxy = proxy_for(address, env)
    authorities = env.get(_variable(env, "CERTIFICATE")) or env.get("SSL_CERT_FILE")
    return Destination(
        url=address.geturl(),
        shown=without_credentials(address),
        headers=_headers(env),
        is_json=_choice(env, "PROTOCOL", "http/protobuf", "http/json") == "http/json",
        gzip=_choice(env, "COMPRESSION", "none", "gzip") == "gzip",
        timeout_seconds=_timeout_ms(env) / 1000,
        proxy=proxy.geturl() if proxy else None,
        authorities=(authorities, env.get("SSL_CERT_DIR")),
        identity=(
            env.get(_variable(env, "CLIENT_CERTIFICATE")),
            env.get(_variable(env, "CLIENT_KEY")),
        ),
    )


def _variable(env: Mapping[str, str], option: str) -> str:
    """Return the variable that decides an option. The one for traces comes first."""
    for_traces = f"OTEL_EXPORTER_OTLP_TRACES_{option}"
    return for_traces if for_traces in env else f"OTEL_EXPORTER_OTLP_{option}"


def _choice(env: Mapping[str, str], option: str, *choices: str) -> str:
    name = _variable(env, option)
    value = env.get(name, choices[0]).lower()
    if value not in choices:
        raise MmError(f"{name} must be {' or '.join(choices)}")
    return value


def _timeout_ms(env: Mapping[str, str]) -> int:
    name = _variable(env, "TIMEOUT")
    if not re.fullmatch(r"[0-9]{1,9}", env.get(name, "0")):
        raise MmError(f"{name} must be a whole number of milliseconds")
    return int(env.get(name, 0)) or _DEFAULT_TIMEOUT_MS


def _headers(env: Mapping[str, str]) -> Pairs:
    name = _variable(env, "HEADERS")
    headers = _pairs(env, name)
    if not all(_HEADER_NAME.fullmatch(key) and headers[key].isprintable() for key in headers):
        raise MmError(f"{name} has a header that HTTP does not allow")
    return tuple(headers.items())


def _pairs(env: Mapping[str, str], name: str) -> dict[str, str]:
    items = [item.partition("=") for item in env.get(name, "").split(",") if item.strip()]
    if not all(key.strip() and equals for key, equals, _ in items):
        raise MmError(f"{name} must be a list such as key=value,key=value")
    return {unquote(key).strip(): unquote(value).strip() for key, _, value in items}


def _sampler(env: Mapping[str, str]) -> tuple[float, bool]:
    name = env.get("OTEL_TRACES_SAMPLER", "parentbased_always_on").lower()
    shares = {
        "always_on": "1",
        "always_off": "0",
        "traceidratio": env.get("OTEL_TRACES_SAMPLER_ARG", "1"),
    }
    share = shares.get(name.removeprefix("parentbased_"))
    if share is None:
        raise MmError(f"OTEL_TRACES_SAMPLER must be {', '.join(shares)} or a parentbased_ one")
    if not re.fullmatch(r"0?\.[0-9]+|0|1(\.0+)?", share):
        raise MmError("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")
    return float(share), name.startswith("parentbased_")
