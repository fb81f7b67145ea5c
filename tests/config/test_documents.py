import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scheduler.config import InputError
from scheduler.config.documents import parse_documents, read_file, read_stream

CLEAN = "a:\n  b: [1, two]\n  c: é\n"
VALUE = {"a": {"b": [1, "two"], "c": "é"}}


def read(data, max_bytes=1 << 20):
    return read_stream(io.BytesIO(data.encode() if isinstance(data, str) else data), file="f", max_bytes=max_bytes)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        f"---\n# nothing\n---\n{CLEAN}...\n---\n",
        json.dumps(VALUE, indent="\t"),
        "# a comment\n" + json.dumps(VALUE),
        "a:\n  <<: [{b: [1, two]}, {b: lost, c: lost}]\n  c: é\n",
        "a:\n  c: é\n  <<: {c: lost, b: [1, two]}\n",
    ],
)
def test_forms_of_one_document_read_alike(data):
    assert [document.value for document in read(data)] == [VALUE]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("yes", True),
        ("n", False),
        ("'yes'", "yes"),
        ("~", None),
        ("0644", 0o644),
        ("0x1F", 31),
        ("1_000", 1000),
        ("2.0", 2),
        ("1e3", 1000),
        (".5", 0.5),
        ("1e999", "1e999"),
        ("1:30", "1:30"),
        ("=", "="),
        ("<<", "<<"),
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
        ("!!str 5", "5"),
        ("!!python/name:os.getcwd x", "x"),
    ],
)
def test_scalars_are_typed_as_kubernetes_types_them(text, value):
    found = read(f"key: {text}")[0].value["key"]
    assert (found, type(found)) == (value, type(value))


def test_keys_become_strings_and_aliases_resolve():
    assert read("1: &x {on: a}\nb: *x")[0].value == {"1": {"true": "a"}, "b": {"true": "a"}}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f:3: a: this key is already set on line 1"),
        ('{"a": 1,\n"a": 2}', "f:2: a: this key is already set on line 1"),
        ("a:\n\tb: 1", "f:2: .*indent with spaces"),
        ("a: {{ .Values.a }}", "f:1: .*render it first"),
        ("a:\n- name: *\n", r'f:2: .*write "\*" in quotes'),
        ("a:\xa0b\nc: d", "non-breaking spaces on line 1"),
        ("```yaml\na: b\n```", "Markdown fences"),
        ("a: &x [*x]", "has no anchor before it"),
        ("a: {<<: 5}", "merges only a mapping"),
        ("a: 1\nb: \x1b[2J", r"f:2: holds the control character U\+001B"),
        (b"a: 1\nb: \xe9", "f:2: is not UTF-8"),
        ('{"a": "\\ud800"}', "not valid YAML or JSON"),
        pytest.param("[" * 101 + "]" * 101, "beyond the limit of 100 levels", id="deep"),
        pytest.param("[" * 100_000, "f:1: .*nest", id="bottomless"),
        pytest.param(BOMB, "aliases expand beyond", id="aliases"),
        pytest.param("#" * (2 << 20), "larger than the limit of 1 MiB", id="large"),
    ],
)
def test_bad_text_is_refused_with_its_place(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: cannot be read: No such file"):
        read_file(tmp_path / "absent.yaml", max_bytes=1)


def test_a_nested_repeat_is_left_to_the_caller():
    (document,) = read("a:\n  - b: 1\n    b: 2")
    assert document.value == {"a": [{"b": 2}]}
    assert [str(repeat.place) for repeat in document.repeated_keys] == ["f:3: a[0].b"]


@pytest.mark.parametrize(
    "text",
    [
        "kind: PodList\napiVersion: v1\nitems:\n- {}\n- spec:\n    a: 1",
        '{"kind": "PodList",\n"apiVersion": "v1",\n"items": [\n{},\n{"spec": {\n"a": 1}}]}',
    ],
)
def test_list_items_get_their_kind_and_keep_their_lines(text):
    _, second = read(text)[0].objects()
    assert second.value == {"apiVersion": "v1", "kind": "Pod", "spec": {"a": 1}}
    assert [second.locate(path).line for path in ((), ("spec", "a"), ("spec", "absent"))] == [5, 6, 5]


words = st.text("abc é:#-\n", max_size=6).map("k{}".format)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(words, values, min_size=1, max_size=3))
def test_what_is_written_is_read_back(value):
    for text in (json.dumps(value), yaml.safe_dump(value)):
        assert parse_documents(text, file="f")[0].value == value
