"""Whatever a file holds, loading it gives an agent or an error with a file and a line."""

import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmd.config import nodes
from mmd.config.loader import MAX_KEPT_FILES, Loader
from mmd.config.schema import json_schema
from mmd.errors import ConfigError

SCHEMA = json_schema()
KEYS = sorted({key for part in (SCHEMA, *SCHEMA["$defs"].values()) for key in part["properties"]})
SYNTAX = [*"\n\t -:,[]{}&*!|>'\"#%?\\~", ": ", "\n  ", "<<", "---", "&a ", "*a", "\\U", "é", "1"]


def json_data(keys, text):
    scalars = st.none() | st.booleans() | st.integers(-(10**18), 10**18) | text
    return st.recursive(
        scalars | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=10,
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("agents") / "agent.yaml"


@given(
    text=st.lists(st.sampled_from(SYNTAX) | st.sampled_from(KEYS)).map("".join)
    | json_data(st.sampled_from(KEYS), st.text(max_size=5)).map(json.dumps)
)
def test_any_text_gives_an_agent_or_a_located_error(file, text):
    file.write_text(text)
    try:
        assert asyncio.run(Loader().load(str(file))).top.file == str(file)
    except ConfigError as error:
        assert re.match(rf"{re.escape(str(file))}:\d+: ", str(error))


@given(
    json_data(st.text(max_size=80).filter("<<".__ne__), st.text()),  # YAML bounds a key's length
    st.sampled_from([None, 2, "\t"]),
    st.booleans(),
)
def test_json_is_read_as_the_json_module_reads_it(data, indent, escaped):
    text = json.dumps(data, indent=indent, ensure_ascii=escaped)
    assert nodes.parse_json(text, "file").data() == data


def test_unchanged_files_and_equal_modules_are_shared_within_a_bound(tmp_path):
    async def scenario():
        loader, teams = Loader(), []
        for number in range(MAX_KEPT_FILES + 5):
            (tmp_path / f"{number}.wasm").write_bytes(b"\0asm\1\0\0\0")
            path = tmp_path / f"{number}.yaml"
            path.write_text(f"hooks: {{preAsk: {{wasm: {number}.wasm}}}}")
            teams.append(await loader.load(str(path)))
        path.touch()
        assert await loader.load(str(path)) is teams[-1]
        assert len({id(team.top.hooks[0].module) for team in teams}) == 1
        assert len(loader.files()) == MAX_KEPT_FILES

    asyncio.run(scenario())
