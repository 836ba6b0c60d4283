"""Real package managers and compilers, with indexes that the test serves on loopback."""

import hashlib
import io
import json
import os
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.sandbox.working import home, needs, serving

RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"


class Index:
    def __init__(self, mm, port):
        self._mm = mm
        self.url = f"http://localhost:{port}"
        self.bounds = {"network": [f"localhost:{port}"]}

    def put(self, path, content):
        self._mm.write(self._mm.root / "index" / path, content)


@pytest.fixture
def index(mm):
    with serving(mm.root / "index") as port:
        yield Index(mm, port)


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files, owner=0):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.uid, entry.gid = len(text), owner, owner
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def files_in_home(mm):
    return [path for path in home(mm).rglob("*") if path.is_file()]


def publish_wheel(index):
    name = "greeting-1.0-py3-none-any.whl"
    files = {
        "greeting.py": "print('hello')",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    index.put(f"simple/greeting/{name}", zipped(files))
    index.put("simple/greeting/index.html", f'<a href="{name}">{name}</a>')


def test_pip(mm, worker, index):
    pytest.importorskip("ensurepip")
    publish_wheel(index)
    settings = f"[global]\nindex-url = {index.url}/simple\nextra-index-url =\nfind-links =\n"
    written = mm.write(home(mm) / ".config/pip/pip.conf", settings)
    session = worker(sandbox=index.bounds)
    session.ok("python -m venv .venv; .venv/bin/pip install greeting")
    assert session.ok(".venv/bin/python -m greeting") == "hello"
    assert files_in_home(mm) == [written] and not session.notices


@needs("uv")
def test_uv(mm, worker, index):
    publish_wheel(index)
    settings = f'[[index]]\nurl = "{index.url}/simple"\ndefault = true\n'
    written = mm.write(home(mm) / ".config/uv/uv.toml", settings)
    mm.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"')
    session = worker(sandbox=index.bounds)
    session.ok("uv add greeting")
    assert session.ok("uv run --offline python -m greeting") == "hello"
    assert files_in_home(mm) == [written] and not session.notices


@needs("npm")
def test_npm(mm, worker, index):
    package = {"name": "greeting", "version": "1.0.0", "bin": {"greet": "greet.js"}}
    files = {
        "package/package.json": json.dumps(package),
        "package/greet.js": "#!/usr/bin/env node\nconsole.log('hello')",
    }
    index.put("greeting.tgz", tarred(files, owner=1234))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{index.url}/greeting.tgz"}}}
    index.put("greeting", json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": versions}))
    written = mm.write(home(mm) / ".npmrc", f"registry={index.url}/\n")
    mm.write("package.json", json.dumps({"scripts": {"test": "greet"}}))
    session = worker(sandbox=index.bounds)
    assert session.ok("npm install greeting; npm test").endswith("hello")
    assert files_in_home(mm) == [written] and not session.notices


@needs("cargo", "cc")
def test_cargo(mm, worker, index):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format
    files = {
        "greeting-1.0.0/Cargo.toml": manifest("greeting"),
        "greeting-1.0.0/src/lib.rs": 'pub const TEXT: &str = "hello";',
    }
    crate = tarred(files)
    version = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}}
    index.put("gr/ee/greeting", json.dumps(version | {"cksum": hashlib.sha256(crate).hexdigest()}))
    index.put("greeting/1.0.0/download", crate)
    index.put("config.json", json.dumps({"dl": index.url}))
    settings = f'[registries.own]\nindex = "sparse+{index.url}/"\n'
    written = mm.write(home(mm) / ".cargo/config.toml", settings)
    dependency = '[dependencies]\ngreeting = {version = "1", registry = "own"}\n'
    mm.write("Cargo.toml", manifest("app") + dependency)
    mm.write("src/main.rs", 'fn main() { println!("{}", greeting::TEXT) }')
    session = worker(sandbox=index.bounds, env={"RUSTUP_HOME": RUSTUP_HOME})
    assert session.ok("cargo run -q") == "hello"
    assert files_in_home(mm) == [written] and not session.notices


@needs("go")
def test_go(mm, worker, index):
    name = "example.org/greeting"
    files = {
        f"{name}@v1.0.0/go.mod": f"module {name}\n",
        f"{name}@v1.0.0/text.go": 'package greeting\nconst Text = "hello"\n',
    }
    index.put(f"{name}/@v/v1.0.0.zip", zipped(files))
    index.put(f"{name}/@v/v1.0.0.mod", f"module {name}\n")
    index.put(f"{name}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
    written = mm.write(home(mm) / ".config/go/env", f"GOPROXY={index.url}\nGOSUMDB=off\n")
    mm.write("go.mod", f"module app\nrequire {name} v1.0.0\n")
    mm.write("main.go", f'package main\nimport "{name}"\nfunc main() {{ println(greeting.Text) }}')
    session = worker(sandbox=index.bounds)
    session.client.socket.settimeout(None)  # Go first compiles its runtime
    assert session.ok("go mod tidy; go run .").endswith("hello")
    assert files_in_home(mm) == [written] and not session.notices


@needs("mvn")
def test_maven(mm, worker, index):
    """`validate` takes no plugin, and fetches the parent through the user's mirror."""
    pom = "<project><modelVersion>4.0.0</modelVersion>{}</project>".format
    parent = "<groupId>example</groupId><artifactId>base</artifactId><version>1</version>"
    index.put("example/base/1/base-1.pom", pom(f"{parent}<packaging>pom</packaging>"))
    mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{index.url}</url></mirror>"
    settings = f"<settings><mirrors>{mirror}</mirrors></settings>"
    written = mm.write(home(mm) / ".m2/settings.xml", settings)
    mm.write("pom.xml", pom(f"<parent>{parent}</parent><artifactId>app</artifactId>"))
    session = worker(sandbox=index.bounds)
    session.ok("mvn -B validate; test -f ~/.m2/repository/example/base/1/base-1.pom")
    assert files_in_home(mm) == [written] and not session.notices


@needs("make", "cc")
def test_make(mm, worker):
    mm.write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    mm.write("Makefile", b"check: hello\n\t./hello\n")
    assert worker().ok("make -sj2") == "hello"


@needs("tar")
def test_tar_unpacks_another_users_files(mm, worker):
    mm.write("files.tgz", tarred({"file": "hello"}, owner=1234))
    assert (
        worker().ok("tar xf files.tgz; cp -a file copy; cp -p /etc/passwd .; cat copy") == "hello"
    )
