"""The one list of names that mark a file as a secret."""

import fnmatch
import re

_DATA = ("json", "yaml", "yml", "toml", "ini", "xml", "csv", "txt", "properties", "cfg", "conf")
_SECRET_NAMES = (
    # Variables
    *(".env", ".env[._-]*", "*.env", "*.env.local", ".envrc", ".dev.vars", ".flaskenv"),
    # Private keys and key stores
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_ecdsa", "*_ed25519"),
    *("ssh_host_*_key", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk"),
    *("*.jks", "*.keystore", "*.keytab", "*.kdbx", "secring.gpg"),
    # Credentials
    *("*credentials", ".secret", ".secrets", "*.secret", "*.secrets", ".htpasswd"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".s3cfg", ".boto"),
    *(".dockercfg", ".vault-token", ".vault[_-]pass*", "kubeconfig", "*.kubeconfig"),
    *("client_secret*.json", "service[_-]account*.json", "serviceaccount*.json"),
    *(
        f"{stem}.{extension}"
        for stem in ("*credentials", "secret", "secrets", "*[._-]secrets", "secrets.*")
        for extension in _DATA
    ),
    # Terraform
    *("*.tfstate", "*.tfstate.*", "terraform.tfvars", "*secret*.tfvars"),
    *(".terraformrc", "credentials.tfrc.json"),
)
_SECRET_PATHS = ("/.kube/config", "/.docker/config.json", "/gh/hosts.yml")
_SAMPLES = ("example", "sample", "template", "tmpl", "dist")
_SOURCES = (
    *("py", "pyi", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "go", "rs", "rb", "php"),
    *("java", "kt", "scala", "swift", "c", "h", "cc", "cpp", "hpp", "cs", "zig", "lua", "ex"),
    *("md", "rst", "html"),
)

_SECRET = re.compile("|".join(map(fnmatch.translate, _SECRET_NAMES)))
_NEVER_SECRET = re.compile(
    rf"[._-](?:{'|'.join(_SAMPLES)})(?:\.|$)|^(?:{'|'.join(_SAMPLES)})\."
    rf"|\.(?:pub|{'|'.join(_SOURCES)})$"
)


def is_secret_name(path: str) -> bool:
    """Return whether a file's name, or its path, marks it as a secret. Reads nothing."""
    path = f"/{path.lower()}"
    name = path.rpartition("/")[2]
    if path.endswith(_SECRET_PATHS):
        return True
    return bool(_SECRET.match(name)) and not _NEVER_SECRET.search(name)
