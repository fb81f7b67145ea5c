"""The allocation rules, messages and wake-ups of DynamicResources, on the engine in memory."""

import sys

import msgspec
import pytest

from scheduler.plugins.devices import cel, matching
from scheduler.plugins.devices.kinds import DeviceTaintRule
from scheduler.sandbox import devices as d
from scheduler.sandbox import manifests as m
from scheduler.testing import make_node, make_pod
from tests.devices.live import allocated_to
from tests.devices.rig import ATTRIBUTE, Rig, gpus

CANNOT = "cannot allocate all claims"
BIG = f"{ATTRIBUTE}.model == 'big'"
TAINT = {"key": "broken", "effect": "NoSchedule"}
TOLERATE = [{"key": "broken", "operator": "Exists"}]


def in_zone(zone):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": m.ZONE, "operator": "In", "values": [zone]}]}]}


def match(*requests):
    return {"matchAttribute": f"{d.DRIVER}/numa", "requests": list(requests)}


def consuming(name, amount):
    return d.device(name, consumesCounters=[{"counterSet": "card", "counters": {"memory": {"value": amount}}}])


def shared(name="nic", **policy):
    return d.device(
        name, capacity={"memory": {"value": "10Gi", "requestPolicy": policy}}, allowMultipleAllocations=True
    )


def share(amount):
    return d.request(capacity={"requests": {"memory": amount}})


def first_of(*subrequests):
    return {"name": "gpu", "firstAvailable": list(subrequests)}


CARD = {"sharedCounters": [{"name": "card", "counters": {"memory": {"value": "8Gi"}}}]}


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        ("A.model == 'big' && A.numa == 1.0 && A.ecc", True),
        ("C.memory.compareTo(quantity('80Gi')) == 0 && C.memory == quantity('81920Mi')", True),
        ("C.memory.isGreaterThan(quantity('80Gi'))", False),
        ("C.memory.sub(quantity('79Gi')).add(1).asInteger() == 1073741825 && sign(C.memory) == 1", True),
        ("!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5 && !isQuantity('x')", True),
        ("A.driver.isLessThan(semver('1.10.0')) && A.driver.minor() == 9 && A.driver == semver('1.9.0+b')", True),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('v01.9', true) == A.driver", True),
        ("isSemver('v1.0') || semver('1.0.0').isLessThan(semver('1.0.0-a'))", False),
        ("has(device.attributes['other.io'].x) || 'x' in device.capacity['other' + '.io']", False),
        ("C.memory.asApproximateFloat() > 1000 && A.driver.minor() >= 8.5", True),
        ("'other.io' in device.attributes", False),
        ("device.attributes['pci.io'].root == 'r0' && A.?nothing.orValue(3) == 3", True),
        ("A.nothing == 1 || cel.bind(a, A, a.model.upperAscii().matches('^BIG$'))", True),
        ("'a12b3'.findAll('([0-9])+') == ['12', '3'] && A.model.find('i.') == 'ig' && [1, 3].max() == 3", True),
    ],
)
def test_selectors(expression, matches):
    attributes = {"model": "big", "numa": 1, "ecc": True, "driver": {"version": "1.9.0"}, "pci.io/root": "r0"}
    rig = Rig(n1=[d.device("g", attributes, memory="80Gi")])
    expression = expression.replace("A.", f"{ATTRIBUTE}.").replace(" A,", f" {ATTRIBUTE},")
    rig.ask("p", d.request("gpu", expression.replace("C.", f"device.capacity['{d.DRIVER}'].")))
    assert rig.rejections(rig.pods["p"]) == ({} if matches else {"n1": [CANNOT]})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (d.request("r", f"{ATTRIBUTE}.nope == 1"), "1 request r: selector #0: CEL runtime error: no such key: nope."),
        (d.request("r", f"{ATTRIBUTE}.numa"), "CEL runtime error: the result is not a bool"),
        (d.request("r", "1 +"), "available: request r: selector #0: CEL compile error: "),
        (d.request("r", "quantity('100Gi') > quantity('40Gi')"), "found no matching overload for '_>_'"),
        (d.request("r", device_class="none"), "available: request r: device class none does not exist."),
        (d.request("r", count=33), "claim default/p: number of requested devices 33 exceeds the claim limit of 32"),
        (d.request("r", derivedAttributes=[]), "cannot honour its spec: Object contains unknown field `derivedAttr"),
        (d.request("r", allocationMode="Some"), "cannot honour its spec: Invalid enum value 'Some'"),
        (first_of(d.subrequest("a", f"{ATTRIBUTE}.nope"), d.subrequest("b")), "request gpu/a: selector #0: CEL run"),
    ],
)
def test_messages(request_, message):
    rig = Rig(n1=gpus(2))
    rig.ask("p", request_)
    assert not rig.run()
    assert message in rig.pending["p"].message


def test_a_selectors_error_or_an_unknown_field_costs_only_that_device():
    rig = Rig(n1=[d.device("odd")], n2=[d.device("new", {"model": "big"}, future=1)], n3=[d.device("odd"), *gpus(1)])
    pod = rig.ask("p", d.request("gpu", BIG))
    assert "unknown field `future`" in rig.rejections(pod)["n2"][0]
    assert rig.run() == {"p": "n3"}


def test_another_drivers_unknown_fields_are_of_no_concern():
    rig = Rig(n1=gpus(2))
    rig.add(d.resource_slice("cpus", [d.device("c", future=1)], driver="cpu.example.com", nodeName="n1"))
    rig.ask("p", d.request(allocationMode="All"))
    assert rig.run() == {"p": "n1"}


def test_a_slice_that_skips_node_operations_is_not_allocated_from():
    rig = Rig(n1=gpus(1))
    rig.add(d.resource_slice("n1", gpus(1), skipNodeOperations=["*"]))
    pod = rig.ask("p")
    assert not rig.run()
    assert "its slice has `skipNodeOperations`" in rig.details(pod)["n1"]


def test_a_device_that_only_another_scheduler_can_allocate_still_uses_its_counters():
    card = {"counters": {"memory": {"value": "8Gi"}}}
    draw = {"counterSet": "card", **card}
    parts = [d.device("theirs", consumesCounters=[draw | {"new": 1}]), d.device("ours", consumesCounters=[draw])]
    rig = Rig(n1=[])
    rig.add(d.resource_slice("n1", parts, sharedCounters=[{"name": "card", **card}]))
    rig.add(held := d.claim("held") | {"status": allocated_to("n1", "theirs")})
    rig.ask("p")
    assert not rig.run()
    rig.remove(held)
    assert rig.run() == {"p": "n1"}


def test_without_the_cel_library_a_pod_is_told_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    monkeypatch.setattr(cel, "_compile", lambda expression: cel._environment.__wrapped__())
    rig = Rig(n1=gpus(1))
    assert "need the package cel-expr-python" in rig.verdict(rig.ask("p")).message


def test_a_selector_is_evaluated_once_for_a_device(monkeypatch):
    seen, evaluate = [], cel._matches
    monkeypatch.setattr(cel, "_matches", lambda program, device: seen.append(device.id) or evaluate(program, device))
    rig = Rig(n1=gpus(4), n2=gpus(4))
    for number in range(9):
        rig.ask(f"p{number}", d.request("gpu", BIG))
    rig.run()
    rig.add(d.resource_slice("n1", gpus(5), pool={"generation": 2}))
    assert len(rig.run()) == 1
    assert len(seen) == 2 * 9


def test_a_costly_selector_is_evaluated_a_little_at_a_time(monkeypatch):
    seconds = iter(range(10**6))
    monkeypatch.setattr(matching, "time", type("Clock", (), {"thread_time": lambda: next(seconds)}))
    rig = Rig(n1=gpus(3))
    pod = rig.ask("p", d.request(count=3))
    assert "so costly" in rig.verdict(pod).message
    for _ in range(2):
        rig.advance(10)
        outcome = rig.verdict(pod)
    assert outcome.node == "n1"


@pytest.mark.parametrize(
    ("devices", "spec", "requests", "constraints", "expected"),
    [
        (gpus(3), {}, [d.request(count=2)], [], "g0 g1"),
        (gpus(3), {}, [d.request(allocationMode="All")], [], "g0 g1 g2"),
        (gpus(33), {}, [d.request(allocationMode="All")], [], "at most 32"),
        (gpus(1), {}, [d.request(count=2)], [], "wants 2 devices, and only 1 match"),
        (gpus(2), {}, [d.request("gpu", "false")], [], "no device of class gpu that passes the selectors"),
        (gpus(2), {}, [d.request("a"), d.request("b", f"{ATTRIBUTE}.numa == 0")], [], "g1 g0"),
        (gpus(3), {}, [d.request("a", count=2), d.request("b", count=2)], [], "too few free devices for all requests"),
        (gpus(4), {}, [d.request(count=2)], [match()], "g0 g2"),
        (gpus(4), {}, [d.request(count=3)], [match()], "satisfies matchAttribute gpu.example.com/numa"),
        (gpus(4), {}, [d.request("a"), d.request("b"), d.request("c")], [match("b", "c")], "g1 g0 g2"),
        (gpus(6), {}, [d.request(count=3)], [{"distinctAttribute": f"{d.DRIVER}/numa"}], "satisfies distinctAttribute"),
        (gpus(2), {}, [first_of(d.subrequest("a", count=2), d.subrequest("b")), d.request("c")], [], "g0 g1"),
        (gpus(1), {}, [d.request("a", adminAccess=True), d.request("b")], [], "too few free"),
        (gpus(1, taints=[TAINT]), {}, [d.request()], [], "untolerated taint broken:NoSchedule"),
        (gpus(1, taints=[TAINT]), {}, [d.request(tolerations=TOLERATE)], [], "g0"),
        (gpus(1, taints=[TAINT | {"effect": "None"}]), {}, [d.request()], [], "g0"),
        ([consuming("a", "8Gi"), consuming("b", "4Gi"), consuming("c", "4Gi")], CARD, [d.request(count=2)], [], "b c"),
        ([consuming("a", "8Gi"), consuming("b", "4Gi")], CARD, [d.request(count=2)], [], "counters or capacity"),
        ([consuming("a", "1Gi")], {}, [d.request()], [], "is invalid: device a consumes the unknown counter"),
        ([*gpus(1), *gpus(1)], {}, [d.request()], [], "is invalid: duplicate device name g0"),
        (gpus(1), {"pool": {"resourceSliceCount": 2}}, [d.request()], [], "is currently being updated"),
        ([d.device("s", memory="1Gi"), d.device("l", memory="4Gi")], {}, [share("2Gi")], [], "l"),
        ([shared()], {}, [share("5Gi"), share("5Gi") | {"name": "b"}], [], "nic nic"),
        ([shared(validValues=["2Gi", "4Gi"])], {}, [share("5Gi")], [], "can give the requested capacity"),
    ],
)
def test_allocation(devices, spec, requests, constraints, expected):
    """`expected` is the devices, or a part of what `explain` says about the node."""
    rig = Rig(n1=[])
    rig.add(d.resource_slice("n1", devices, **spec))
    pod = rig.ask("p", *requests, constraints=constraints)
    if rig.run():
        assert " ".join(rig.devices("p")) == expected
    else:
        assert len(expected) > 8
        assert expected in rig.details(pod)["n1"]


def test_only_the_highest_generation_counts_and_all_waits_for_every_pool():
    rig = Rig(n1=gpus(2))
    rig.add(d.resource_slice("newer", [d.device("x")], nodeName="n1", pool={"name": "n1", "generation": 2}))
    half = d.resource_slice("half", gpus(1), driver="other.io", nodeName="n1", pool={"resourceSliceCount": 2})
    rig.add(half)
    rig.ask("p", d.request(allocationMode="All"))
    assert not rig.run()
    rig.remove(half)
    assert rig.run() == {"p": "n1"}
    assert rig.devices("p") == ["x"]


@pytest.mark.parametrize(
    ("spec", "fields", "nodes", "selector"),
    [
        ({"allNodes": True}, {}, ["a", "b"], None),
        ({"allNodes": True}, {"bindsToNode": True}, ["a", "b"], "metadata.name="),
        ({"nodeSelector": in_zone("b")}, {}, ["b"], f"{m.ZONE}=b"),
        ({"perDeviceNodeSelection": True}, {"nodeName": "a"}, ["a"], "metadata.name=a"),
        ({"perDeviceNodeSelection": True}, {"nodeSelector": in_zone("b")}, ["b"], f"{m.ZONE}=b"),
        ({"perDeviceNodeSelection": True}, {"allNodes": True}, ["a", "b"], None),
    ],
)
def test_how_a_slice_selects_nodes(spec, fields, nodes, selector):
    rig = Rig()
    rig.add(d.resource_slice("pool", gpus(1, **fields), **spec), make_node("a", zone="a"), make_node("b", zone="b"))
    assert sorted({"a", "b"} - rig.rejections(rig.ask("p")).keys()) == nodes
    rig.run()
    written = rig.claim("p").status.allocation.node_selector
    assert str(written.canonical()).startswith(selector) if selector else written is None


def test_first_available_prefers_the_node_with_the_earlier_subrequest():
    rig = Rig(small=[d.device("g", {"model": "small"})], big=gpus(1))
    pod = rig.ask("p", first_of(d.subrequest("best", BIG), d.subrequest("any")))
    assert rig.scores(pod, "DynamicResources") == {"big": 100, "small": 87}
    assert rig.run() == {"p": "big"}
    assert rig.claim("p").status.allocation.results[0].request == "gpu/best"


def test_config_comes_from_the_class_and_then_from_the_claim():
    def config(number, *requests):
        return {"requests": list(requests), "opaque": {"driver": d.DRIVER, "parameters": {"n": number}}}

    rig = Rig(n1=gpus(2))
    rig.add(d.device_class(config=[config(0)]))
    either = first_of(d.subrequest("a"), d.subrequest("b"))
    rig.ask("p", either, d.request("x"), config=[config(1), config(2, "gpu/b"), config(3, "gpu", "gpu/a")])
    rig.run()
    written = rig.claim("p").status.allocation.devices.config
    assert [(each.source, each.requests, each.opaque["parameters"]["n"]) for each in written] == [
        ("FromClass", ("gpu/a", "x"), 0),
        ("FromClaim", (), 1),
        ("FromClaim", ("gpu", "gpu/a"), 3),
    ]


def test_admin_access_takes_a_device_in_use_and_occupies_none():
    rig = Rig(n1=gpus(1))
    for name, admin in ("before", True), ("user", False), ("after", True):
        rig.ask(name, d.request(adminAccess=admin))
        assert rig.run() == {name: "n1"}
    assert "1 is in use by default/user" in rig.details(rig.ask("second"))["n1"]


@pytest.mark.parametrize(("order", "placed"), [(["user", "monitor"], {"p": "n1"}), (["monitor", "user"], {})])
def test_one_pods_claims_share_a_device_only_if_admin_access_comes_last(order, placed):
    rig = Rig(n1=gpus(1))
    rig.add(d.claim("user"), d.claim("monitor", d.request(adminAccess=True)), make_pod("p", **d.using(*order)))
    assert rig.run() == placed


def test_shares_are_rounded_up_and_never_exceed_the_capacity():
    rig = Rig(n1=[shared(default="1Gi", validRange={"min": "1Gi", "step": "2Gi"})])
    for name, request in ("a", share("2Gi")), ("b", share("4Gi")), ("c", share("2Gi")), ("e", d.request()):
        rig.ask(name, request)
    assert rig.run().keys() == {"a", "b", "e"}
    results = [rig.claim(name).status.allocation.results[0] for name in "abe"]
    assert [each.consumed_capacity["memory"] for each in results] == ["3Gi", "5Gi", "1Gi"]
    assert len({each.share_id for each in results}) == 3


def test_counters_in_a_slice_of_their_own_serve_the_devices_of_all_nodes():
    rig, pool = Rig(n1=[], n2=[]), {"name": "rack", "resourceSliceCount": 3}
    rig.add(d.resource_slice("counters", [], allNodes=True, pool=pool, **CARD))
    rig.add(*(d.resource_slice(node, [consuming(node, "6Gi")], pool=pool) for node in ("n1", "n2")))
    rig.ask("a"), rig.ask("b")
    assert rig.run().keys() == {"a"}
    rig.finish("a")
    assert rig.run().keys() == {"b"}


@pytest.mark.parametrize(("selector", "free"), [({}, []), ({"device": "g0"}, ["g1"]), (None, ["g0"])])
def test_a_taint_rule(selector, free):
    rig = Rig(n1=gpus(2))
    rule = m.reference(DeviceTaintRule.resource, "r") | {"spec": {"deviceSelector": selector, "taint": TAINT}}
    rig.add(rule)
    rig.ask("p")
    rig.run()
    assert rig.devices("p") == free
    rig.remove(rule)
    rig.run()
    assert rig.devices("p")


def test_a_shared_claim_draws_its_pods_to_one_node_up_to_its_limit():
    rig = Rig()
    rig.add(*(each for n in "ab" for each in (make_node(n, pods=300), d.resource_slice(n, gpus(1)))), d.claim("one"))
    rig.add(*(make_pod(f"p{number}", **d.using("one")) for number in range(257)))
    placed = rig.run()
    assert (len(placed), len(set(placed.values()))) == (256, 1)
    assert "is in use by 256 pods" in rig.pending["p256"].message


@pytest.mark.parametrize("missing", ["claim", "class", "slice", "node"])
def test_a_pod_wakes_when_what_it_lacks_arrives(missing):
    rig = Rig()
    rig.remove(d.device_class())
    parts = {"claim": d.claim("c"), "class": d.device_class(), "slice": d.resource_slice("n1", gpus(1))}
    parts["node"] = make_node("n1")
    rig.add(*(each for name, each in parts.items() if name != missing), make_node("n0"), make_pod("p", **d.using("c")))
    assert not rig.run()
    assert bool(rig.attempts) == (missing != "claim")
    rig.add(parts[missing])
    assert rig.run() == {"p": "n1"}


def test_a_claim_from_a_template_must_belong_to_the_pod():
    rig, made = Rig(n1=gpus(1)), {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "c"}]}
    rig.add(d.claim("c"))
    assert "pod is not owner" in rig.verdict(make_pod("p", **d.using(templates=["t"]), status=made)).message
    assert "not created yet" in rig.verdict(make_pod("p", **d.using(templates=["t"]))).message


@pytest.mark.parametrize(("cpu", "node"), [(1, "pinned"), (3, "other")])
def test_an_idle_allocation_is_kept_unless_its_node_is_of_no_use(cpu, node):
    rig = Rig(pinned=gpus(1))
    rig.ask("p")
    rig.run()
    claim = rig.claim("p")
    rig.remove(rig.pods["p"])
    rig.add(msgspec.structs.replace(claim, status=msgspec.structs.replace(claim.status, reserved_for=())))
    rig.add(make_pod("busy", cpu=2, node="pinned"), make_node("other"), d.resource_slice("other", gpus(1)))
    rig.add(make_pod("again", cpu=cpu, **d.using("p")))
    assert rig.run() == {"again": node}
    assert rig.claim("p").status.allocation.results[0].pool == node


def test_an_idle_allocation_of_a_device_that_is_in_use_is_replaced():
    rig = Rig(n1=gpus(2))
    rig.ask("first")
    rig.run()
    rig.add(d.claim("late") | {"status": allocated_to("n1", "g0")})
    rig.ask("p", claim="late")
    rig.run()
    assert rig.devices("late") == ["g1"]


def test_a_freed_device_costs_two_attempts_however_many_replicas_wait():
    rig = Rig(n1=gpus(1))
    for number in range(30):
        rig.ask_by_template(f"p{number}")
    rig.ask_by_template("unlike", d.request("gpu", "false"))
    assert rig.run() == {"p0": "n1"}
    before = len(rig.attempts)
    rig.finish("p0")
    assert rig.run() == {"p1": "n1"}
    assert sorted(name for name, _ in rig.attempts[before:]) == ["p1", "p2", "unlike"]


def test_an_extended_resource_comes_from_a_class_where_the_node_does_not_list_it():
    rig = Rig(dra=gpus(3))
    rig.add(
        d.device_class(extendedResourceName="example.com/gpu"), make_node("plugin", resources={"example.com/gpu": 1})
    )
    containers = [m.container(name, requests={"example.com/gpu": 1}) for name in "ab"]
    init = [m.container("init", requests={"example.com/gpu": 2})]
    rig.add(make_pod("two", containers=containers, initContainers=init))
    assert rig.run() == {"two": "dra"}
    rig.add(*(make_pod(name, requests={"example.com/gpu": 1}) for name in "xyz"))
    assert sorted(rig.run().values()) == ["dra", "plugin"]
    assert f"1 Insufficient example.com/gpu, 1 {CANNOT}" in rig.pending["z"].message


@pytest.mark.parametrize(
    ("requests", "constraints"),
    [
        ([d.request("a", count=16), d.request("b", count=15)], []),
        ([d.request("a", count=8), d.request("b", count=8)], [match()]),
        ([d.request(f"r{n}") for n in range(3)], [{"distinctAttribute": f"{d.DRIVER}/numa"}]),
        ([first_of(*(d.subrequest(f"s{s}", count=2) for s in range(8))) | {"name": f"r{n}"} for n in range(16)], []),
    ],
)
def test_a_hopeless_request_is_proved_so_within_the_budget(requests, constraints):
    rig = Rig(n1=gpus(30))
    assert rig.rejections(rig.ask("p", *requests, constraints=constraints)) == {"n1": [CANNOT]}


def test_a_search_that_no_proof_ends_stops_at_its_budget():
    sets = [{"name": f"c{n}", "counters": {"memory": {"value": 3}}} for n in range(16)]
    uses = [{"counterSet": f"c{n % 16}", "counters": {"memory": {"value": 2}}} for n in range(64)]
    rig = Rig(n1=[])
    rig.add(
        d.resource_slice(
            "n1", [d.device(f"g{n}", consumesCounters=[u]) for n, u in enumerate(uses)], sharedCounters=sets
        )
    )
    assert rig.rejections(rig.ask("p", d.request(count=17))) == {"n1": ["timed out trying to allocate devices"]}
