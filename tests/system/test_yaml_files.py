from typing import Literal

import pytest
import yaml
from msgspec import Struct

from memory_pipeline import InputError
from memory_pipeline.system.yaml_files import YamlDocument, dump_yaml


class Job(Struct, forbid_unknown_fields=True):
    id: str
    enabled: bool = True
    limit: Literal["none"] | int = "none"
    jobs: tuple["Job", ...] = ()


def read(text):
    document = YamlDocument.parse("j.yaml", text)
    document.respell(Job)
    return document.convert(Job)


@pytest.mark.parametrize(
    ("text", "job"),
    [
        ("id: 1.10\nenabled: no", Job("1.10", False)),
        ("id: 010\nlimit: 010", Job("010", limit=10)),
        ("ID:\tno\nLimit: None", Job("no")),
        ("id: a\nlimit: 1_000\nenabled:", Job("a", limit=1000)),
        ("id: a\njobs: [&b {id: why?}, {<<: *b}]", Job("a", jobs=(Job("why?"), Job("why?")))),
    ],
)
def test_a_value_takes_the_type_of_its_field(text, job):
    assert read(text) == job


BOMB = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9 if n else 'x'}]\n" for n in range(12))
DEEP_ALIASES = "".join(f"a{n}: &a{n} [{f'*a{n - 1}' if n else 'x'}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id: a\njobs:\n- id: b\n  LIMIT: lots", "4: `limit` cannot be 'lots'"),
        ("id: a\nid: b", "2: `id` is given twice"),
        ("id: a\n---\nid: b", "3: .*a second document"),
        ('id: a\nb: "\\U99999999"', "2: .*out of range"),
        ("%YAML 1.3\n---\nid: a", r"\d: .*%YAML version"),
        ("id: a\njobs: [*.env]", r"2: .*starts with `\*` in quotes"),
        ("a: &a [*a]", "1: .*inside its own anchor"),
        pytest.param("[" * 5000, "1: .*nested too deeply", id="deep"),
        pytest.param(DEEP_ALIASES, "101: .*nested too deeply", id="deep aliases"),
        pytest.param(BOMB, "6: .*over 10 times as long", id="bomb"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=rf"^j\.yaml:{message}"):
        read(text)


def test_another_yaml_library_reads_back_what_is_dumped():
    data = {"z": ["no", "on", "1.10", "1:30", "é\nb"], "a": {"b": False, "c": 1e-7}}
    assert dump_yaml(data).startswith("z:\n- 'no'\n")
    assert yaml.safe_load(dump_yaml(data)) == data
