"""`${NAME}` and `${NAME:-default}` in the settings of models and MCP servers."""

import re
from collections.abc import Iterable, Mapping

from mmd.errors import ConfigError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_HEADER = re.compile(r"AUTH|COOKIE|KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


def expand(text: str, variables: Mapping[str, str], user: str) -> str:
    """Fill in the references. `user` says, for an error, what needs the variables."""

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        if default is not None:
            return variables.get(name) or default
        if name not in variables:
            raise ConfigError(f"{user} needs {reference[0]}, which is not set")
        return variables[name]

    return _REFERENCE.sub(value_of, text)


def variables_in(texts: Iterable[str]) -> list[str]:
    """Return the names that these texts refer to."""
    return [reference[1] for text in texts for reference in _REFERENCE.finditer(text)]


def secret_headers(headers: Mapping[str, str]) -> list[str]:
    """Return the values of the headers that are named like credentials."""
    return [value for name, value in headers.items() if _SECRET_HEADER.search(name)]
