import json
import textwrap

import pytest

from scheduler.config import InputError, load_config

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
TAINTS = "apiVersion: berth/v1\nkind: ConditionTaints\n"
URL = "urlPrefix: 'http://extender.invalid'"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml")

    return load


def refusal(load, text):
    with pytest.raises(InputError) as raised:
        load(text)
    return str(raised.value)


def test_no_file_and_a_bare_header_give_the_defaults(load):
    config = load_config(None).scheduler
    assert config == load(HEADER).scheduler == load(HEADER + "profiles: []\nextenders:\n").scheduler
    assert [profile.scheduler_name for profile in config.profiles] == ["berth"]
    assert (config.leader_election.resource_name, config.leader_election.resource_namespace) == ("berth", None)
    assert config.client_connection.qps is None


def test_zeros_of_generated_files_ask_for_the_defaults(load):
    zeros = "leaderElection: {leaseDuration: 0s, resourceLock: '', resourceName: '', resourceNamespace: ''}\n"
    assert load(HEADER + zeros + "clientConnection: {qps: 0, burst: 0, kubeconfig: ''}").scheduler == (
        load_config(None).scheduler
    )


def test_durations_are_seconds(load):
    election = load(HEADER + "leaderElection: {leaseDuration: 1m30s, retryPeriod: 250ms}").scheduler.leader_election
    assert (election.lease_duration, election.retry_period) == (90, 0.25)


@pytest.mark.parametrize(
    ("name", "lease"),
    [("packer", "packer"), ("My_Packer", "my-packer-1eaa7691"), ("kube-scheduler", "berth-kube-scheduler")],
)
def test_the_lease_is_named_after_the_scheduler(load, name, lease):
    config = load(HEADER + f"profiles: [{{schedulerName: {name}}}, {{schedulerName: other}}]")
    assert config.scheduler.leader_election.resource_name == lease


def test_replacing_the_default_scheduler_allows_its_lease_with_a_warning(load):
    lease = "leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system}\n"
    assert "default scheduler's lease" in refusal(load, HEADER + lease)
    (warning,) = load(HEADER + lease + "profiles: [{schedulerName: default-scheduler}]").warnings
    assert warning.place.line == 4


def test_a_scheduler_name_that_pods_are_unlikely_to_repeat_warns(load):
    (warning,) = load(HEADER + "profiles: [{schedulerName: 'packer '}]").warnings
    assert "has spaces" in str(warning)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("profiles:\n- schedulrName: a", ':4: profiles[0].schedulrName: unknown field; did you mean "schedulerName"?'),
        ("profiles:\n- {}\nplugins: {}", ":5: plugins: unknown field; it belongs under profiles"),
        ("profiles:\n- schedulerName: a\n  schedulerName: b", ":5: profiles[0].schedulerName: this key is already"),
        ("profiles:\n  schedulerName: a", "profiles: expected a list, found a mapping"),
        ("profiles: [{}, {}]", 'profiles[1].schedulerName: "berth" appears twice'),
        ("profiles: [{pluginConfig: [{name: A}, {name: A}]}]", 'pluginConfig[1].name: "A" appears twice'),
        ("parallelism: '4'", 'expected a whole number, found "4"; remove the quotes'),
        ("parallelism: 0", "must be greater than 0"),
        ("percentageOfNodesToScore: 101", "must be less than or equal to 100, not 101"),
        ("podInitialBackoffSeconds: 11", "podMaxBackoffSeconds: 10 is less than"),
        ("clientConnection: {burst: -1}", "clientConnection.burst"),
        ("leaderElection: {leaseDuration: 15}", "15 is not a duration"),
        ("leaderElection: {leaseDuration: -1s}", "cannot be negative"),
        ("leaderElection: {leaseDuration: 10s}", "must be longer than renewDeadline"),
        ("leaderElection: {retryPeriod: 9s}", "times retryPeriod"),
        ("leaderElection: {resourceLock: endpoints}", 'use "leases"'),
        ("leaderElection: {resourceName: A/b}", "is not a valid name"),
        ("extenders: [{urlPrefix: 'extender.invalid:80'}]", "is not an HTTP address"),
        (f"extenders: [{{{URL}, prioritizeVerb: p}}]", "needs a positive weight"),
        (f"extenders: [{{{URL}, bindVerb: b}}, {{{URL}, bindVerb: b}}]", "extenders[1].bindVerb: only one"),
        (f"extenders: [{{{URL}, managedResources: [{{name: cpu}}]}}]", "not an extended resource"),
        (f"extenders: [{{{URL}, managedResources: [{{name: a.b/c}}, {{name: a.b/c}}]}}]", "appears twice"),
        (f"extenders: [{{{URL}, tlsConfig: {{caData: '%'}}}}]", "not base64"),
        (f"extenders: [{{{URL}, tlsConfig: {{certFile: c}}}}]", "its key go together"),
        (f"extenders: [{{{URL}, tlsConfig: {{caFile: c, insecure: true}}}}]", "would not be used"),
        ("---\n" + HEADER, ":5: kind: a second KubeSchedulerConfiguration"),
        ("---\nprofiles: []", ":4: kind: this field is required"),
    ],
)
def test_mistakes_are_placed_and_explained(load, body, message):
    assert message in refusal(load, HEADER + body)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER.replace("/v1", "/v1beta1"), '/v1beta1" is not supported; change it to kubescheduler.config.k8s.io/v1'),
        (HEADER.replace("Configuration", "Config"), "change it to KubeSchedulerConfiguration"),
        (HEADER + "---\n" + TAINTS.replace("Taints", "Taint"), "change it to ConditionTaints"),
        ("", "holds no configuration"),
        ("apiVersion: v1\nkind: Pod", "holds no configuration"),
        ("just words", "expected a mapping"),
    ],
)
def test_a_wrong_header_says_what_to_change(load, text, message):
    assert message in refusal(load, text)


def test_problems_of_both_documents_come_together(load):
    text = HEADER + "parallelism: x\nprofile: []\n---\n" + TAINTS + "dryrun: true"
    assert [line.split(":")[1] for line in refusal(load, text).splitlines()] == ["3", "4", "8"]


def test_credentials_stay_out_of_errors(load):
    assert "hunter2" not in refusal(load, HEADER + "extenders: ['http://u:hunter2@h', {urlPrefix: 'u:hunter2@h'}]")


def in_config_map(text):
    head = "apiVersion: v1\nkind: ServiceAccount\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n  notes: '{['\n  c: |\n"
    return head + textwrap.indent(text, "    ")


def test_a_config_map_reads_like_the_bare_file(load):
    text = HEADER + "profiles: [{schedulerName: packer}]\n---\n" + TAINTS
    as_json = json.dumps({"kind": "List", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "data": {"c": text}}]})
    bare = load(text)
    for wrapped in map(load, (in_config_map(text), as_json)):
        assert (wrapped.scheduler, wrapped.condition_taints) == (bare.scheduler, bare.condition_taints)


def test_lines_inside_a_config_map_are_the_files(load):
    assert "c.yaml:11: parallelism" in refusal(load, in_config_map(HEADER + "parallelism: 0"))


NESTED = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"


@pytest.mark.parametrize(
    ("text", "place", "needs_header"),
    [
        (f"cluster:\n  scheduler:\n    config: {NESTED}", ":3: cluster.scheduler.config", False),
        (f"- op: add\n  path: /cluster/scheduler/config\n  value: {NESTED}", ":3: value", False),
        (f"apiVersion: a/v1\nkind: Other\nspec:\n  files: [{{text: '{NESTED}'}}]", ":4: spec.files[0].text", False),
        (f"{TAINTS}---\ncomponentconfig: {NESTED}", ":4: componentconfig", False),
        ("replicas: 2\nconfig:\n  profiles: [{schedulerName: berth}]", ":2: config", True),
    ],
)
def test_a_configuration_inside_another_tools_file_is_pointed_at(load, text, place, needs_header):
    message = refusal(load, text)
    assert f"{place}: a configuration is read only at the top" in message
    assert ("kind: " in message) == needs_header


def test_beside_a_configuration_other_manifests_may_hold_anything(load):
    assert (
        load(f"{HEADER}parallelism: 3\n---\napiVersion: a/v1\nkind: Other\nspec: {NESTED}").scheduler.parallelism == 3
    )


def test_taint_rules_have_defaults(load):
    taints = load(TAINTS + "rules: [{condition: KernelDeadlock}]").condition_taints
    (rule,) = taints.rules
    assert (taints.prefix, taints.dry_run, taints.max_tainted_nodes.of(11)) == ("condition.berth", False, 3)
    assert (rule.status, rule.effects, rule.hold_for, rule.clear_after) == ("True", ["NoSchedule"], 0, 300)


@pytest.mark.parametrize(("given", "status"), [("False", "False"), ("'true'", "True"), ("Unknown", "Unknown")])
def test_a_status_may_be_quoted_or_not(load, given, status):
    assert load(TAINTS + f"rules: [{{condition: A, status: {given}}}]").condition_taints.rules[0].status == status


@pytest.mark.parametrize(("given", "of_100"), [("5", 5), ("0", 0), ("7%", 7), ("0.5%", 1), ("100%", 100)])
def test_the_node_limit_is_a_count_or_a_share_rounded_up(load, given, of_100):
    assert load(TAINTS + f"maxTaintedNodes: {given}").condition_taints.max_tainted_nodes.of(100) == of_100


def test_a_repeated_effect_is_dropped_with_a_warning(load):
    config = load(TAINTS + "rules: [{condition: A, effects: [NoExecute, NoSchedule, NoExecute]}]")
    assert config.condition_taints.rules[0].effects == ["NoExecute", "NoSchedule"]
    assert [warning.place.path for warning in config.warnings] == [("rules", 0, "effects", 2)]


def test_the_autoscalers_prefix_is_allowed(load):
    prefix = "status-taint.cluster-autoscaler.kubernetes.io"
    assert load(TAINTS + f"prefix: {prefix}").condition_taints.prefix == prefix


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("prefix: node.kubernetes.io", "Kubernetes keeps"),
        ("prefix: k8s.io", "Kubernetes keeps"),
        ("prefix: a/b", "cannot start a taint key"),
        ("maxTaintedNodes: 101%", "neither a count"),
        ("maxTaintedNodes: 0.2", "neither a count"),
        ("rules: [{condition: Disk Full}]", "cannot be part of a taint key"),
        ("rules: [{condition: A, effects: [NoSchedul]}]", 'did you mean "NoSchedule"?'),
        ("rules: [{condition: A, effects: []}]", "at least 1 item"),
        ("rules: [{condition: A, for: 1d}]", 'rules[0].for: "1d" is not a duration'),
        ("rules: [{condition: A, nodeSelector: {gpu: true}}]", "put it in quotes"),
        ("rules: [{condition: A, nodeSelector: {gpu: }}]", "this label has no value"),
        ("rules: [{condition: A, nodeSelector: {'a b': c}}]", "is not a label key"),
        ("rules: [{status: 'True'}]", "rules[0].condition: this field is required"),
    ],
)
def test_bad_taint_rules_are_refused(load, body, message):
    assert message in refusal(load, TAINTS + body)
