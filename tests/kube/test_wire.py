import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.kube.wire import LineSplitter, open_event, prune

TRICKY = st.text('{}[]"\\a', max_size=4)
DOCUMENTS = st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=12)


@given(st.lists(st.binary(min_size=1).filter(lambda line: b"\n" not in line)), st.lists(st.integers(0, 200)))
def test_lines_survive_any_chunking(lines, cuts):
    stream = b"".join(line + b"\n" for line in lines)
    edges = [0, *sorted(cuts), len(stream) + 200]
    splitter = LineSplitter()
    assert [line for start, end in pairwise(edges) for line in splitter.feed(stream[start:end])] == lines


@pytest.mark.parametrize("line", [b'{"type":"ADDED","object":{"a":1}}', b'{"object": {"a":1}, "type": "ADDED"}\r'])
def test_an_event_is_read_however_it_is_framed(line):
    kind, raw = open_event(line)
    assert (kind, bytes(raw)) == ("ADDED", b'{"a":1}')


def cut(value, levels):
    if isinstance(value, dict):
        return {key: cut(each, levels - 1) for key, each in value.items() if levels > 1}
    return [cut(each, levels - 1) for each in value if levels > 1] if isinstance(value, list) else value


@given(DOCUMENTS, st.integers(1, 4))
def test_pruning_removes_only_what_lies_too_deep(document, deepest):
    assert json.loads(prune(json.dumps(document).encode(), deepest=deepest)) == cut(document, deepest)
