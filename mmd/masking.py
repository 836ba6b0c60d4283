"""Servers quote the credentials that they turn down. This keeps those out of mm's messages."""

import base64
from collections.abc import Iterable
from urllib.parse import SplitResult, parse_qsl, quote, unquote

_SHORTEST_SECRET = 4  # hiding a stand-in key such as "x" would garble every message


def basic_login(address: SplitResult) -> str:
    """Return an address's user and password as HTTP sends them, or nothing if it has none."""
    if address.username is None:
        return ""
    login = unquote(f"{address.username}:{address.password or ''}")
    return base64.b64encode(login.encode(errors="replace")).decode()


def secrets_in(address: SplitResult | None) -> list[str]:
    """Return every form of the credentials in an address. A user with no password is a token."""
    if address is None:
        return []
    word = address.password or address.username or ""
    values = [value for _, value in parse_qsl(address.query)]
    return list(filter(None, [word, unquote(word), basic_login(address), address.query, *values]))


def mask(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret in a text. Do so before cutting the text, which could split one."""
    forms = {
        form
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET
        for form in (secret, quote(secret, safe=""), secret.replace("/", r"\/"))
    }
    for form in sorted(forms, key=len, reverse=True):  # one may be part of another
        text = text.replace(form, "[hidden]")
    return text
