import io
import json
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scheduler.config import InputError, json_syntax, limits
from scheduler.config.documents import parse_documents, read_file

CLEAN = "a:\n  b: [1, two]\n  c: é\n"
VALUE = {"a": {"b": [1, "two"], "c": "é"}}


def read(data, max_bytes=1 << 20, kinds=None):
    with mock.patch.object(Path, "open", return_value=io.BytesIO(data.encode() if isinstance(data, str) else data)):
        return list(read_file(Path("f"), max_bytes=max_bytes, kinds=kinds))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")),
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


def test_an_anchor_may_be_defined_again_and_outlives_its_document():
    documents = read("a: &x 1\nb: *x\nc: &x 2\n---\nd: *x")
    assert [document.value for document in documents] == [{"a": 1, "b": 1, "c": 2}, {"d": 2}]


def as_json(objects):
    return "\n".join(json.dumps(each, indent=1) for each in objects)


def as_list(objects):
    return [{"apiVersion": "v1", "items": objects, "kind": "List"}]


def as_yaml(objects):
    return "---\n" + "\n---\n".join(map(json.dumps, objects))


FORMS = {
    "json": as_json,
    "json-list": lambda objects: as_json(as_list(objects)),
    "json-nested-list": lambda objects: as_json([as_list(objects)]),
    "yaml": as_yaml,
    "yaml-list": lambda objects: as_yaml(as_list(objects)),
}


@pytest.fixture(params=FORMS.values(), ids=FORMS)
def write(request, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECT_CHARACTERS", 20_000)
    return request.param


def secret(characters):
    return {"apiVersion": "v1", "kind": "Secret", "data": ["x" * 100] * (characters // 100)}


def test_the_size_limit_is_for_one_object_not_for_a_file_or_a_list(write):
    objects = [secret(15_000)] * 10
    assert [item.value for document in read(write(objects)) for item in document.objects()] == objects


@pytest.mark.parametrize("large", [{"kind": "Pod", "spec": "x" * 30_000}, [[0]] * 10_000], ids=["text", "values"])
def test_an_oversized_object_is_refused_before_the_rest_is_read(write, large, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECT_VALUES", 1000)
    text = write(["LARGE"]).replace('"LARGE"', json.dumps(large)) + "\n---\n}{"
    with pytest.raises(InputError, match=r"f:\d+: one object is larger than the limit of 1,000 values or"):
        read(text)


def test_memory_follows_the_objects_that_are_kept(write):
    text = write([{"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": [[]] * 400}] * 30)
    peaks = []
    for kinds in ({"Secret"}, {"Pod"}):
        tracemalloc.start()
        documents = list(parse_documents(text, file="f", kinds=kinds))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [item.value["kind"] for document in documents for item in document.objects()] == ["Secret"] * 30
    assert peaks[1] < peaks[0] / 3


def test_finding_every_line_of_a_json_file_scans_it_a_fixed_number_of_times():
    class Text(str):
        def count(self, *args):
            raise AssertionError("counting lines for each look-up takes quadratic time")

    pods = [{"kind": "Pod", "spec": {"a": 1}}] * 500
    ((_, positions, _),) = json_syntax.parse_json(Text(as_json(as_list(pods))), None)
    with (
        mock.patch.object(json_syntax, "_SKIPPER", wraps=json_syntax._SKIPPER) as skipper,
        mock.patch.object(json_syntax, "array", wraps=json_syntax.array) as line_table,
    ):
        lines = [positions.line(("items", index, "spec", "a")) for index in range(500)]
    assert lines == list(range(7, 7 + 6 * 500, 6))
    assert line_table.call_count == 1
    assert skipper.raw_decode.call_count < 10 * 500


words = st.text("abc é:#-\n", max_size=6).map("k{}".format)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(words, values, min_size=1, max_size=3))
def test_what_is_written_is_read_back(value):
    for text in (json.dumps(value), yaml.safe_dump(value)):
        assert next(parse_documents(text, file="f")).value == value
