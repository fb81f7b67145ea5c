import io
import json
import sys

import pytest

from scheduler.config import InputError
from scheduler.model.resource import Resource
from scheduler.offline.manifests import expand, read_manifests

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: main\n"
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: main
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "m.yaml").write_text(text)
        return read_manifests([tmp_path / "m.yaml"], **options)

    return read


def test_directories_lists_and_standard_input(tmp_path, monkeypatch):
    for name in ("chart/templates", ".git"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "chart/templates/pod.yml").write_text("# Source: pod\n---\n" + POD)
    (tmp_path / "chart/values.yaml").write_text("replicas: 2")
    (tmp_path / ".git/ignored.yaml").write_text("{[")
    (tmp_path / "README.md").write_text("{[")
    nodes = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}} for name in "ab"]
    dump = json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}, indent=1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(dump.encode())))
    reading = read_manifests([tmp_path, "-"], namespace="shop")
    assert [(str(each), each.place.line) for each in reading.manifests] == [
        ("Pod shop/web", 3),
        ("Node a", 5),
        ("Node b", 12),
    ]
    assert [warning.place.file for warning in reading.warnings] == [str(tmp_path / "chart/values.yaml")]


def test_other_kinds_are_counted(read):
    kinds = [("v1", "Secret"), ("v1", "Secret"), ("v1", "ServiceAccount"), ("serving.knative.dev/v1", "Service")]
    reading = read("".join(f"---\napiVersion: {version}\nkind: {kind}\n" for version, kind in kinds))
    assert reading.skipped == {"Secret": 2, "ServiceAccount": 1, "Service.serving.knative.dev": 1}
    assert not reading.manifests


def test_a_kind_that_a_plugin_watches_is_read_whole(read):
    text = "apiVersion: example.com/v1\nkind: Team\nmetadata: {name: red}\nitems: [{kind: Role, name: a}]\n"
    text += "---\napiVersion: example.com/v1\nkind: Team\nmetadata: {name: blue}\nspec: {gpus: 4}"
    red, blue = read(text, watched=[Resource("Team", "example.com/v1", "teams")]).manifests
    assert (red.body["items"], blue.spec) == ([{"kind": "Role", "name": "a"}], {"gpus": 4})


def test_reading_stops_at_the_limit_of_errors(read, monkeypatch):
    monkeypatch.setattr("scheduler.offline.manifests.reading.MAX_ERRORS", 5)
    with pytest.raises(InputError) as raised:
        read("- not an object\n" * 50)
    assert len(raised.value.problems) == 5


def test_numbers_become_quantities_and_nulls_vanish(read):
    (pod,) = read(POD + "    ports:\n    resources: {requests: {cpu: 0.5, memory: 129e6}}").manifests
    assert pod.spec["containers"] == [
        {"name": "main", "resources": {"requests": {"cpu": "0.5", "memory": "129000000"}}}
    ]


def test_generated_names_and_uids_are_distinct_and_repeatable(read):
    text = "---\n".join([POD.replace("name: web", "generateName: web-")] * 2)
    first, second = ([(each.name, each.metadata["uid"]) for each in read(text).manifests] for _ in range(2))
    assert first == second
    assert len({part for identity in first for part in identity}) == 4


def test_repeated_labels_and_unheard_of_fields_only_warn(read):
    reading = read(POD.replace("{name: web}", "{name: web, labels: {a: b, a: c}}") + "  quantumLink: true")
    assert reading.manifests[0].labels == {"a": "c"}
    assert [warning.place.path[-1] for warning in reading.warnings] == ["a", "quantumLink"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD + "    resouces: {}", ':7: spec.containers[0].resouces: unknown field; did you mean "resources"?'),
        (POD + "    resources: {limits: {memory: 1GB}}", 'limits.memory: "1GB" is not a quantity'),
        (POD + "    resources: {limits: {cpu: -1}}", "cannot be negative"),
        (POD + "    resources: {limits: {gpu: 1}}", "limits.gpu: this is not a resource"),
        (POD + "  nodeSelector: {gpu: true}", ":7: spec.nodeSelector.gpu: expected text, found true; put it in quotes"),
        (POD + "  tolerations: {key: a}", "expected a list, found a mapping"),
        (POD + "  tolerations: [{operator: exists}]", 'did you mean "Exists"?'),
        (POD + "  topologySpreadConstraints: [{maxSkew: 1}]", "topologyKey: this field is required"),
        (
            POD + "  affinity:\n    nodeAffinity:\n      requiredDuringSchedulingIgnoredDuringExecution:\n"
            "        nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Equals}]}]",
            '"Equals" is not allowed',
        ),
        (POD.replace("{name: web}", "{}"), "metadata.name: this field is required"),
        (POD.replace("{name: web}", "{name: web, creationTimestamp: noon}"), "Pod default/web cannot be read"),
        (POD + POD, ':7: apiVersion: this key is already set on line 1; keep one of them, or put "---"'),
        ("# nothing\n", "m.yaml: is empty"),
        (POD.replace("name: web", "name: Web App"), "is not a valid name"),
        (POD.replace("Pod", "\uff30od"), "holds a character that no kind has"),
        ("metadata: {}", "kind: this field is required"),
        ("apiVersion: v1\nkind: Node\nmetadata: {name: a}\nspec: {taints: [{key: a}]}", "effect: this field is"),
        (DEPLOYMENT.replace("apps/v1", "extensions/v1beta1"), ":1: apiVersion: Deployment is not served"),
        (DEPLOYMENT.replace("Deployment", "deployment"), 'did you mean "Deployment"?'),
        (DEPLOYMENT.replace("3", "'3'"), ":5: spec.replicas: expected a whole number"),
        (DEPLOYMENT.replace("3", "2000000000"), ":5: spec.replicas: must be between 0 and 150,000"),
        (DEPLOYMENT.replace("{matchLabels: {app: web}}", "{matchLabels: {app: db}}"), "does not match the template"),
        (
            DEPLOYMENT + "        resources: {requests: {cpu: 2}, limits: {cpu: 1}}",
            ":12: spec.template.spec.containers[0].resources.requests.cpu: the request of 2 is above the limit of 1",
        ),
    ],
)
def test_what_the_api_server_would_refuse_is_placed_and_explained(read, text, message):
    with pytest.raises(InputError) as raised:
        expand(read(text).manifests)
    assert message in str(raised.value)
