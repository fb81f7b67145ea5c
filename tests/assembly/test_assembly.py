import pytest

from scheduler.assembly import assemble, build_profiles
from scheduler.config import InputError, load_config

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
SCORES = [
    "TaintToleration (3)",
    "NodeAffinity (2)",
    "NodeResourcesFit (1)",
    "PodTopologySpread (2)",
    "InterPodAffinity (2)",
    "DynamicResources (2)",
    "NodeResourcesBalancedAllocation (1)",
    "ImageLocality (1)",
]
GANGS = "multiPoint: {enabled: [{name: Coscheduling}]}, queueSort: {disabled: [{name: PrioritySort}]}"
PLUGIN = """\
from scheduler.framework import NodeFilter, PluginArgs

class Racks(NodeFilter):
    class Args(PluginArgs):
        max_rack: int = 1

    def check(self, pod, node):
        return None
"""
USES_RACKS = "{plugins: {filter: {enabled: [{name: Racks}]}}, pluginConfig: [{name: Racks, args: {maxRack: 7}}]}"


@pytest.fixture
def build(tmp_path):
    def build(profiles, *sources, more=""):
        (tmp_path / "c.yaml").write_text(f"{HEADER}profiles: [{profiles}]\n{more}")
        return assemble(load_config(tmp_path / "c.yaml"), [str(source) for source in sources])

    return build


def refusal(build, *args):
    with pytest.raises(InputError) as raised:
        build(*args)
    return str(raised.value)


def test_the_default_profile_is_kube_schedulers():
    (profile,) = build_profiles(load_config(None))
    assert (profile.name, profile.queue_sort.name) == ("berth", "PrioritySort")
    assert [f"{plugin.name} ({weight})" for plugin, weight in profile.scores] == SCORES
    assert [plugin.name for plugin in profile.filters][:3] == ["NodeUnschedulable", "NodeName", "TaintToleration"]
    assert profile.filters[2] is profile.scores[0][0]


@pytest.mark.parametrize(
    ("plugins", "scores"),
    [
        ("multiPoint: {disabled: [{name: TaintToleration}, {name: Unheard}]}", SCORES[1:]),
        ("multiPoint: {enabled: [{name: TaintToleration}]}", ["TaintToleration (1)", *SCORES[1:]]),
        (
            "multiPoint: {disabled: [{name: TaintToleration}], enabled: [{name: TaintToleration, weight: 5}]}",
            [*SCORES[1:], "TaintToleration (5)"],
        ),
        ("score: {enabled: [{name: ImageLocality, weight: 9}]}", ["ImageLocality (9)", *SCORES[:-1]]),
        (
            "score: {disabled: [{name: TaintToleration}], enabled: [{name: TaintToleration}]}",
            [*SCORES[1:], "TaintToleration (1)"],
        ),
        (
            "score: {disabled: [{name: '*'}], enabled: [{name: ImageLocality}, {name: NodeAffinity, weight: 4}]}",
            ["ImageLocality (1)", "NodeAffinity (4)"],
        ),
        ("multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}]}", None),
        ("preScore: {disabled: [{name: '*'}]}, filter: {disabled: [{name: NodeAffinity}]}", SCORES),
    ],
)
def test_lists_merge_as_in_kube_scheduler(build, plugins, scores):
    assert build(f"{{plugins: {{{plugins}}}}}").effective["berth"].get("score") == scores


def test_names_that_mean_nothing_here_change_nothing(build):
    listed = build(
        "{plugins: {postFilter: {enabled: [{name: DynamicResources}]}, score: {enabled: [{name: VolumeBinding}]},"
        " preEnqueue: {enabled: [{name: DefaultPreemption}]}, preFilter: {enabled: [{name: NodePorts}]}},"
        " pluginConfig: [{name: DynamicResources, args: {kind: DynamicResourcesArgs, filterTimeout: 10s}}]}"
    )
    assert (listed.effective, listed.warnings) == (build("{}").effective, [])


@pytest.mark.parametrize("point", ["filter", "reserve", "preBind"])
def test_devices_are_allocated_at_all_their_points_or_at_none(build, point):
    effective = build(f"{{plugins: {{{point}: {{disabled: [{{name: DynamicResources}}]}}}}}}").effective
    assert "DynamicResources" not in str(effective)


@pytest.mark.parametrize("plugins", [GANGS, "permit: {enabled: [{name: Coscheduling}]}"])
def test_a_gang_plugin_counts_wherever_it_is_enabled(build, plugins):
    assembly = build(f"{{plugins: {{{plugins}}}}}")
    assert (assembly.profiles[0].gangs[-1].name, assembly.warnings) == ("Coscheduling", [])


def test_args_reach_only_their_own_profile(build):
    args = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: InterPodAffinityArgs, hardPodAffinityWeight: 7}"
    profiles = build(f"{{pluginConfig: [{{name: InterPodAffinity, args: {args}}}]}}, {{schedulerName: b}}").profiles
    assert [profile.plugins["InterPodAffinity"].args.hard_pod_affinity_weight for profile in profiles] == [7, 1]


def test_an_extenders_ignored_resources_replace_the_fit_plugins(build):
    managed = "[{name: a.b/gpu, ignoredByScheduler: true}, {name: a.b/fpga}]"
    assembly = build(
        "{pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [a.b/nic]}}]}",
        more=f"extenders: [{{urlPrefix: 'http://extender.invalid', managedResources: {managed}}}]",
    )
    assert assembly.profiles[0].plugins["NodeResourcesFit"].args.ignored_resources == ["a.b/gpu"]


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            "plugins: {filter: {enabled: [{name: NodePort}]}}",
            ':3: profiles[0].plugins.filter.enabled[0].name: there is no plugin "NodePort"; did you mean "NodePorts"?',
        ),
        ("plugins: {permit: {enabled: [{name: Racks}]}}", "load it with --plugin"),
        ("plugins: {placementScore: {enabled: [{name: Racks}]}}", "load it with --plugin"),
        ("plugins: {filter: {enabled: [{name: NodePort}]}}", "If not, load it with --plugin"),
        ("plugins: {filter: {enabled: [{name: QoSAwareNodeResourcesFit}]}}", 'Fit"; load it with --plugin'),
        ("plugins: {score: {enabled: [{name: NodeResourcesFitPlus}]}}", 'Plus"; load it with --plugin'),
        ("pluginConfig: [{name: VolumeBinding, args: {shape: [{}, {}]}}]", "utilization must rise"),
        ("plugins: {filter: {enabled: [{name: EBSLimits}]}}", "in favour of NodeVolumeLimits"),
        (
            "plugins: {score: {enabled: [{name: NodePorts}]}}",
            "not a score plugin; enable it under filter or multiPoint",
        ),
        ("plugins: {multiPoint: {enabled: [{name: NodeName}, {name: NodeName}]}}", "enabled twice"),
        ("plugins: {multiPoint: {enabled: [{name: Coscheduling}]}}", "has PrioritySort and Coscheduling"),
        ("plugins: {queueSort: {disabled: [{name: '*'}]}}", "exactly one queue sort, and has none"),
        ("plugins: {bind: {disabled: [{name: '*'}]}}", "needs a bind plugin"),
        (f"schedulerName: a}}, {{plugins: {{{GANGS}}}", "profiles[1].plugins.queueSort: all profiles share one queue"),
        ("pluginConfig: [{name: NodeResourceFit}]", 'did you mean "NodeResourcesFit"?'),
        ("pluginConfig: [{name: NodeAffinity, args: {kind: Args}}]", "change it to NodeAffinityArgs"),
        ("pluginConfig: [{name: NodeAffinity, args: {apiVersion: v1}}]", "change it to kubescheduler"),
        (
            "pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAlocated}}}]",
            'pluginConfig[0].args.scoringStrategy.type: "MostAlocated" is not allowed; did you mean "MostAllocated"?',
        ),
        ("pluginConfig: [{name: NodeResourcesFit, args: {type: MostAllocated}}]", "it belongs under scoringStrategy"),
    ],
)
def test_mistakes_are_placed_and_explained(build, profile, message):
    assert message in refusal(build, f"{{{profile}}}")


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("plugins: {score: {disabled: [{name: ImageLocalty}]}}", 'did you mean "ImageLocality"?'),
        ("plugins: {permit: {enabled: [{name: NodeName}]}}", "runs nothing at permit"),
        ("plugins: {preFilter: {enabled: [{name: NodePorts}]}, filter: {disabled: [{name: '*'}]}}", "has no effect"),
        ("plugins: {podGroupPostFilter: {enabled: [{name: DefaultPreemption}]}}", "runs nothing at podGroupPostFilter"),
        ("plugins: {multiPoint: {enabled: [{name: DeferredPodScheduling}]}}", "does not preempt for a pod's resize"),
        ("pluginConfig: [{name: NodeResourcesFitPlus}]", "is not enabled"),
        ("pluginConfig: [{name: Coscheduling}]", "is not enabled"),
        ("pluginConfig: [{name: Elsewhere, args: {a: 1}}]", "is not enabled"),
    ],
)
def test_lines_that_do_nothing_get_a_warning(build, profile, message):
    (warning,) = build(f"{{{profile}}}").warnings
    assert message in str(warning)


@pytest.mark.parametrize("way", ["file", "module", "entry point"])
def test_a_users_plugin_is_loaded_and_given_args(build, tmp_path, monkeypatch, way):
    module = f"racks_as_{way.replace(' ', '_')}"
    (tmp_path / f"{module}.py").write_text(PLUGIN)
    if way == "entry point":
        (installed := tmp_path / "racks-1.0.dist-info").mkdir()
        (installed / "METADATA").write_text("Name: racks\nVersion: 1.0\n")
        (installed / "entry_points.txt").write_text(f"[berth.plugins]\nracks = {module}:Racks\n")
    monkeypatch.syspath_prepend(tmp_path)
    sources = {"file": [tmp_path / f"{module}.py"] * 2, "module": [module], "entry point": []}[way]
    plugin = build(USES_RACKS, *sources).profiles[0].filters[-1]
    assert (plugin.name, plugin.args.max_rack) == ("Racks", 7)


def test_a_loaded_plugin_that_is_not_enabled_gets_a_warning(build, tmp_path):
    (tmp_path / "racks.py").write_text(PLUGIN)
    (warning,) = build("{}", tmp_path / "racks.py").warnings
    assert "no profile runs Racks" in str(warning)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "racks.py: cannot be read: No such file"),
        ("\nclass Racks(:", "racks.py:2: cannot be loaded"),
        ("\n\nimport not_installed", "racks.py:3: cannot be loaded: ModuleNotFoundError"),
        ("raise SystemExit(0)", "racks.py:1: cannot be loaded: SystemExit"),
        ("from scheduler.framework import NodeFilter", "defines no plugin"),
        (PLUGIN.replace("Racks", "NodePorts"), "the same name as a built-in one"),
        (PLUGIN.replace("def check", "def chek"), "the plugin Racks cannot be set up: TypeError"),
        (PLUGIN.replace("max_rack: int = 1", "max_racks: int = 1"), 'did you mean "maxRacks"?'),
    ],
)
def test_a_broken_plugin_is_bad_input(build, tmp_path, code, message):
    if code:
        (tmp_path / "racks.py").write_text(code)
    assert message in refusal(build, USES_RACKS, tmp_path / "racks.py")
