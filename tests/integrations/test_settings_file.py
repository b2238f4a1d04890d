import json
import tomllib

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations import json_edits, toml_edits
from memory_pipeline.integrations.settings_file import SettingsFile

SERVER = {"command": "/my tools/mem", "args": ["mcp"], "env": {"POIMEN_HOME": '/a "b" é'}}
HOOK = {"matcher": "Bash", "hooks": [{"command": "mem hook"}]}
COMMENTED = """\
// Mine
{
    "url": "http://x/*y*/", /* a, } */
    "servers": {
        "db": {"port": 1.50,}, // the database
        // "old": {},
    },
    "hooks": {
        "Before": [
            // None yet.
        ]
    } // last
}
"""
JSON = [
    COMMENTED,
    '{"a":1}',
    '{ "a": 1, }\n',
    '{ "hooks": { "Before": [ 1 ] } }',
    '{\n\t"a": "é" // why\n}\n',
    '{\r\n  "a": 1,\n  "b": [1,2]\r\n\r\n}\r\n\r\n',
    "{\n  // Nothing yet.\n}\n",
    '{\n  "servers": { /* none */ }\n}\n',
    '{\n  "a": 1,\n  "a": 2}\n',
]
TOML = [
    '# Mine\nservers.db.command = "db"\nmodel = "x"  # too\n',
    '[servers.db]\ncommand = "db"\n\n# About the next.\n[other]\na = [\n  1, # one\n]\n\n\n',
    "model = 'x'",
    "# Only this.\r\n",
    "[servers]\n# None yet.\n",
    'servers = { db = { command = "db" } }  # inline\n',
    'text = """\n[servers.poimen]\ncommand = "no"\n"""\n[[list]]\na = 1\n[[list]]\na = 2\n',
]


def change(path, edit):
    file = SettingsFile(path)
    edit(file)
    with file.staged(file.text()) as commit:
        commit()
    return SettingsFile(path).data


def add(file):
    file.section(file.data, "servers", {})["poimen"] = SERVER
    if file.path.suffix != ".toml":
        file.section(file.section(file.data, "hooks", {}), "Before", []).append(HOOK)


def remove(file):
    del file.data["servers"]["poimen"]
    if hooks := file.data.get("hooks"):
        hooks["Before"].remove(HOOK)
        if not hooks["Before"]:
            del file.data["hooks"]
    if not file.data["servers"]:
        del file.data["servers"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("a.json", text.encode()) for text in JSON),
        *(("a.toml", text.encode()) for text in TOML),
        *(("a.jsonc", COMMENTED.encode(encoding)) for encoding in ("utf-8-sig", "utf-16")),
        ("a.json", '{"name": "José"}'.encode("cp1252")),
    ],
)
def test_removing_what_was_added_gives_the_same_bytes(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert change(path, add)["servers"]["poimen"] == SERVER
    change(path, remove)
    assert path.read_bytes() == content


def test_what_is_added_follows_the_layout_around_it():
    text = '{\r\n\t"a": 1 // why\r\n}'
    assert json_edits.edit_json(text, {"a": 1, "b": [2]}, "\r\n") == (
        '{\r\n\t"a": 1, // why\r\n\t"b": [\r\n\t\t2\r\n\t]\r\n}'
    )


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.json", '{"s": {"x": 1, // Keep.\n"y": 2}, "t": 1}', {"t": 1}),
        ("a.json", '{// Keep.\n"s": 1, "t": 1}', {"t": 1}),
        ("a.json", '{"s": [1, // Keep.\n2]}', {"s": [0, 1, 3]}),
        ("a.toml", "[s]\nx = 1\n\n# Keep.\n[t]\ny = 1\n", {"t": {"y": 1}}),
        ("a.toml", "[s]\nx = 1  # Keep.\n", {"s": {"x": 2, "y": [3]}}),
    ],
)
def test_comments_outlive_the_values_beside_them(tmp_path, name, before, after):
    (path := tmp_path / name).write_text(before)
    assert change(path, lambda file: (file.data.clear(), file.data.update(after))) == after
    assert "Keep." in path.read_text()


@pytest.mark.parametrize("text", ['{\n"a": 1,,\n}', "{\n,}", '{\n"a": 1 /* open', "{\n'a': 1}"])
def test_broken_json_is_refused_with_its_line(tmp_path, text):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match="line 2"):
        SettingsFile(path)


KEYS = st.sampled_from(["a", "b", "c.d", "//"])
SCALARS = st.integers(2, 4) | st.sampled_from(["", "/* é */", ",]", '"\\'])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))
OBJECTS = st.dictionaries(KEYS, VALUES)


@pytest.mark.slow
@settings(deadline=None, derandomize=True)
@given(OBJECTS, OBJECTS, st.sampled_from([None, 0, 2]))
def test_any_json_object_can_be_edited_into_any_other(old, new, indent):
    assert json.loads(json_edits.edit_json(json.dumps(old, indent=indent), new, "\n")) == new


@settings(deadline=None, derandomize=True)
@given(*[st.dictionaries(KEYS, st.dictionaries(KEYS, SCALARS, min_size=1))] * 2)
def test_any_toml_tables_can_be_edited_into_any_others(old, new):
    assert tomllib.loads(toml_edits.edit_toml(tomlkit.dumps(old), new, "\n")) == new
