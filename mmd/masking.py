"""Servers quote the credentials that they turn down. This keeps those out of mm's messages."""

import base64
from collections.abc import Iterable
from urllib.parse import SplitResult, parse_qsl, quote, unquote

_SHORTEST_SECRET = 4  # hiding a stand-in key such as "x" would garble every message


def basic_login(address: SplitResult) -> str:
    """The user and password of an address, as HTTP sends them; empty if it has none."""
    if address.username is None:
        return ""
    login = unquote(f"{address.username}:{address.password or ''}")
    return base64.b64encode(login.encode(errors="replace")).decode()


def secrets_in(address: SplitResult | None) -> list[str]:
    """A user with no password is a token."""
    if address is None:
        return []
    word = address.password or address.username or ""
    values = [value for _, value in parse_qsl(address.query)]
    return list(filter(None, [word, unquote(word), basic_login(address), address.query, *values]))


def mask(text: str, secrets: Iterable[str]) -> str:
    """Call this before a text is cut: half of a secret can no longer be found."""
    forms = {
        form
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET
        for form in (secret, quote(secret, safe=""), secret.replace("/", r"\/"))
    }
    for form in sorted(forms, key=len, reverse=True):  # one may be part of another
        text = text.replace(form, "[hidden]")
    return text
