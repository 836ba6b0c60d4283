"""The user's settings for git and the package managers, as the private home gets them."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mmd.sandbox.git import config
from mmd.sandbox.safe_files import put_file, read_text, remove_file

_CONFIG = ("XDG_CONFIG_HOME", ".config")


class _File(NamedTuple):
    name: str
    folder: tuple[str, str] = ("", "")
    """The variable that moves its folder, and that folder's usual place in the home."""
    variables: tuple[str, ...] = ()
    """The variables that can name another file to use instead."""

    @property
    def usual_path(self) -> str:
        return os.path.join(self.folder[1], self.name)

    def source(self, env: Mapping[str, str], home: str) -> str:
        folder = env.get(self.folder[0]) or os.path.join(home, self.folder[1])
        named = (env[variable] for variable in self.variables if env.get(variable))
        return os.path.join(home, next(named, os.path.join(folder, self.name)))


_GIT_FILES = (
    _File("git/config", _CONFIG, ("GIT_CONFIG_GLOBAL",)),
    _File(".gitconfig", variables=("GIT_CONFIG_GLOBAL",)),
)
_GIT_IGNORE = _File("git/ignore", _CONFIG)
_GIT_ATTRIBUTES = _File("git/attributes", _CONFIG)
_MAVEN = _File(".m2/settings.xml")
_LINE_FILES = (
    _File(".pip/pip.conf"),
    _File("pip/pip.conf", _CONFIG, ("PIP_CONFIG_FILE",)),
    _File("uv/uv.toml", _CONFIG, ("UV_CONFIG_FILE",)),
    _File(".condarc"),
    _File(".npmrc", variables=("NPM_CONFIG_USERCONFIG", "npm_config_userconfig")),
    _File(".yarnrc"),
    _File(".yarnrc.yml"),
    _File("config.toml", ("CARGO_HOME", ".cargo")),
    _File("go/env", _CONFIG, ("GOENV",)),
)
_ALL_FILES = (*_GIT_FILES, _GIT_IGNORE, _GIT_ATTRIBUTES, _MAVEN, *_LINE_FILES)

USUAL_PATHS = frozenset(file.usual_path for file in _ALL_FILES)
RELOCATING_VARIABLES = frozenset(
    name for file in _ALL_FILES for name in (file.folder[0], *file.variables) if name
)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "npm_config_cafile"),
)

_SECRET_KEY = re.compile(
    r"token|passw|passphrase|secret|_auth|authident|credential|keyring|api.?key|client.?cert"
    r"|extraheader|cookiefile|askpass|smtppass|(?:^|[:_.-])(?:ssl)?(?:key|keyfile|pass)$",
    re.IGNORECASE,
)
_PROXY_KEY = re.compile(r"(?:https?[-_]?)?proxy", re.IGNORECASE)
_PATH_KEY = re.compile(r"cert|ca-?file|(?:ssl)?ca(?:info|path)|ssl_verify", re.IGNORECASE)
_GIT_PATH_NAMES = ("core.hookspath", "core.excludesfile", "core.attributesfile", "commit.template")
_SETTING = re.compile(r"\s*(?P<key>[^=]+?(?=\s*=(?!=))(?<![?&]\w)|[\w.-]+)[\s:=]*(?P<value>.*)")
_LOGIN = re.compile(r"(https?://)[^\s/?#\"']*@", re.IGNORECASE)
_MAVEN_SECRETS = re.compile(
    r"<!--.*?-->|<(servers|proxies|[\w.-]*(?:pass|token|secret|key)[\w.-]*)>.*?</\1>",
    re.DOTALL | re.IGNORECASE,
)


class UserSettings:
    """Reads the settings once. The copies have no passwords, credential helpers or proxies."""

    def __init__(self, env: Mapping[str, str], home: str) -> None:
        self.files: dict[str, bytes] = {}
        """The copies, by their paths in the private home."""
        self.readable = [env[name] for name in _CERTIFICATE_VARIABLES if env.get(name)]
        """What the settings refer to, such as certificates."""
        self.proxy: str | None = None
        """A proxy that the files name. Commands can't reach it, so mm's own goes through it."""
        self.git_sources: list[str] = []
        self.git_entries: list[config.Entry] = []
        self._home = home
        self._copy_git(env)
        for file in _LINE_FILES:
            self._keep(file, "".join(self._clean_lines(read_text(file.source(env, home)))))
        self._keep(_MAVEN, _MAVEN_SECRETS.sub("", read_text(_MAVEN.source(env, home))))
        for file in (_GIT_IGNORE, _GIT_ATTRIBUTES):
            self._keep(file, read_text(file.source(env, home)))

    @property
    def git_ignores(self) -> bytes:
        if named := config.last_value(self.git_entries, "core.excludesfile"):
            return os.fsencode(read_text(config.path_of(named, self._home, self._home)))
        return self.files.get(_GIT_IGNORE.usual_path, b"")

    def install(self, private_home: str) -> None:
        for path in USUAL_PATHS - self.files.keys():
            remove_file(private_home, path)
        for path, content in self.files.items():
            put_file(private_home, path, content)

    def _keep(self, file: _File, text: str) -> None:
        if text:
            self.files[file.usual_path] = os.fsencode(_LOGIN.sub(r"\1", text))

    def _copy_git(self, env: Mapping[str, str]) -> None:
        copies = {file.source(env, self._home): file.usual_path for file in _GIT_FILES}
        sources = dict(config.with_includes(copies, self._home))
        for number, source in enumerate(sources):
            copies.setdefault(source, f".config/git/included-{number}")
        for source, entries in sources.items():
            self.git_sources.append(source)
            self.git_entries += entries
            kept = []
            for entry in entries:
                path = config.path_of(entry.value, os.path.dirname(source), self._home)
                if entry.is_include and path in copies:
                    kept.append(entry._replace(value=f"~/{copies[path]}"))
                elif not self._takes_proxy(entry.key, entry.value):
                    kept.append(entry)
                if entry.name in _GIT_PATH_NAMES or _PATH_KEY.fullmatch(entry.key):
                    self.readable.append(path)
            if entries:
                self.files[copies[source]] = config.render(without_credentials(kept))

    def _clean_lines(self, text: str) -> Iterator[str]:
        unclosed = 0
        for line in text.splitlines():
            setting = _SETTING.match(line)
            key, value = (setting["key"], setting["value"].strip(" \"'")) if setting else ("", "")
            is_inline_secret = "{" in value and _SECRET_KEY.search(value)
            if unclosed > 0 or is_inline_secret or (line[:1] != "[" and _SECRET_KEY.search(key)):
                unclosed = max(0, unclosed + line.count("[") - line.count("]"))
            elif not line.lstrip().startswith(("#", ";")) and not self._takes_proxy(key, value):
                if _PATH_KEY.fullmatch(key):
                    self.readable.append(config.path_of(value, self._home, self._home))
                yield f"{line}\n"

    def _takes_proxy(self, key: str, value: str) -> bool:
        if not _PROXY_KEY.fullmatch(key):
            return False
        if ":" in value and not value.startswith("socks"):
            self.proxy = self.proxy or value
        return True


def without_credentials(entries: list[config.Entry]) -> list[config.Entry]:
    return [
        entry._replace(value=_LOGIN.sub(r"\1", entry.value))
        for entry in entries
        if entry.section != "credential" and not _SECRET_KEY.search(entry.key)
        if not _LOGIN.search(entry.subsection or "")
    ]
