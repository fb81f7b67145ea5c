"""Each difference in decisions that docs/compatibility.md lists, shown on both schedulers."""

import pytest

from scheduler.plugins.devices.kinds import FINALIZER
from scheduler.plugins.volumes.claims import SELECTED_NODE
from scheduler.sandbox import devices as dra
from scheduler.sandbox import manifests as make
from tests.devices.live import allocated_to, gpu_node
from tests.parity.intended import claims_exceed_capacity_together
from tests.parity.pair import GATE, Offer, both_schedulers
from tests.support.waiting import eventually

FULL = "0/1 nodes are available: 1 node(s) exceed max volume count."
EXCLUSIVE = ["ReadWriteOncePod"]
APP = {"app": "x"}
LOW, HIGH = {"priority_class": "low"}, {"priority_class": "high"}


@pytest.fixture
async def pair(plane, admin):
    await admin.create_all([make.priority_class("low", 1), make.priority_class("high", 100)])
    async with both_schedulers(plane, admin, [{"schedulerName": "berth"}]) as pair:
        yield pair


async def ask(pair, offer, *manifests):
    """kube-scheduler's outcome and Berth's, once both have certainly seen these objects."""
    await pair.store.create_all(manifests)
    await pair.restart_kube_scheduler()
    return await ask_again(pair, offer)


async def ask_again(pair, offer):
    answers = await pair.offer(offer if isinstance(offer, Offer) else Offer(offer))
    await pair.withdraw(answers)
    return answers.theirs, answers.ours


def disk(name, **options):
    return make.volume(name, claim=name, **options), make.claim(name, volume=name, **options)


def one_slot():
    attachment = make.volume_attachment("old", volume="old", node="n1")
    return make.node("n1"), make.csi_node("n1", limit=1), *disk("old"), *disk("new"), attachment


async def test_messages_lack_the_text_of_dynamic_resources(pair):
    theirs, ours = await ask(pair, make.pod("big", cpu=8), make.node("n1"))
    assert ours.message.startswith("0/1 nodes are available: 1 Insufficient cpu. preemption: ")
    assert theirs.message == ours.message.replace("preemption: ", "no new claims to deallocate, preemption: ")

    theirs, ours = await ask_again(pair, make.pod("lost", claims=["missing"]))
    assert ours.refusal == '0/1 nodes are available: persistentvolumeclaim "missing" not found.'
    assert theirs.message == f"{ours.refusal} not found"


async def test_only_berth_preempts_for_a_device(pair):
    holder = await pair.store.create(make.pod("holder", node="n1", **dra.using("held"), **LOW))
    reserved = [{"resource": "pods", "name": "holder", "uid": holder["metadata"]["uid"]}]
    held = dra.claim("held") | {"status": allocated_to("n1", "g0") | {"reservedFor": reserved}}
    held["metadata"]["finalizers"] = [FINALIZER]
    cluster = dra.device_class(), *gpu_node("n1", [dra.device("g0")]), held, dra.claim("wanted")
    theirs, ours = await ask(pair, make.pod("p", **dra.using("wanted"), **HIGH), *cluster)
    assert theirs.message.startswith(f"{ours.message} still not schedulable, preemption: ")
    assert (theirs.victims, ours.victims) == (set(), {"default/holder"})


async def test_a_selectors_error_or_a_pool_being_updated_costs_only_that_node(pair):
    good, selector = [dra.device("g0", {"model": "big"})], f"device.attributes['{dra.DRIVER}'].model == 'big'"
    cluster = *gpu_node("good", good), *gpu_node("updating", good, pool={"resourceSliceCount": 2})
    pod, claim = make.pod("p", **dra.using("c")), dra.claim("c", dra.request("gpu", selector))
    theirs, ours = await ask(pair, pod, dra.device_class(), claim, *cluster)
    assert (theirs.feasible, ours.feasible) == ({"good", "updating"}, {"good"})

    theirs, ours = await ask(pair, pod, *gpu_node("odd", [dra.device("g0")]))
    assert "CEL runtime error: no such key: model" in theirs.message
    assert ours.feasible == {"good"}


async def test_two_claims_must_fit_a_capacity_together(pair):
    cluster = [make.csi_driver(storageCapacity=True), make.storage_class("late")]
    for name, size in ("small", "10Gi"), ("large", "99Gi"):
        room = make.storage_capacity(name, storage_class="late", capacity=size, node_labels={make.HOSTNAME: name})
        cluster += make.node(name), room, make.claim(name, storage_class="late", size="8Gi")
    await pair.store.create_all(cluster)
    await pair.restart_kube_scheduler()
    answers = await pair.offer(Offer(make.pod("p", claims=["small", "large"])))
    assert (answers.theirs.feasible, answers.ours.feasible) == ({"small", "large"}, {"large"})
    assert len(claims_exceed_capacity_together(answers, pair.store, pair.subject.engine)) == 2


async def test_the_attach_limit_falls_back_to_the_nodes_allocatable(pair):
    node = make.node("n1", resources={f"attachable-volumes-csi-{make.DRIVER}": 1})
    holder = make.pod("holder", node="n1", claims=["old"])
    theirs, ours = await ask(pair, make.pod("p", claims=["new"]), node, holder, *disk("old"), *disk("new"))
    assert theirs.feasible == {"n1"}
    assert ours.refusal == FULL


async def test_a_volume_held_only_by_an_attachment_counts_once(pair):
    theirs, ours = await ask(pair, make.pod("p", claims=["old"]), *one_slot())
    assert theirs.message.startswith(FULL)
    assert ours.feasible == {"n1"}


async def test_a_victims_attachment_counts_as_freed(pair):
    victim = make.pod("victim", node="n1", claims=["old"], **LOW)
    theirs, ours = await ask(pair, make.pod("p", claims=["new"], **HIGH), victim, *one_slot())
    assert (theirs.nominated, theirs.victims) == ("", set())
    assert (ours.nominated, ours.victims) == ("n1", {"default/victim"})


async def test_a_detaching_volume_is_awaited_for_a_while(pair):
    pod = make.pod("p", claims=["new"], **HIGH)
    theirs, ours = await ask(pair, pod, *one_slot())
    assert theirs.nominated == ""
    assert (ours.nominated, ours.victims) == ("n1", set())

    pair.subject.let_waits_expire()
    _, ours = await ask_again(pair, pod)
    assert (ours.nominated, ours.refusal) == ("", FULL)


async def test_a_terminating_pod_is_awaited_until_it_is_stuck(pair):
    preempted = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]}
    leaving = await pair.store.create(make.pod("leaving", node="n1", cpu=4, status=preempted, **LOW))
    await pair.store.terminate(leaving, grace_period=3600)
    pod = make.pod("p", cpu=4, **HIGH)
    theirs, ours = await ask(pair, pod, make.node("n1"))
    assert (theirs.nominated, theirs.victims) == ("n1", {"default/leaving"})
    assert (ours.nominated, ours.victims) == ("n1", set())

    pair.subject.now += 7200
    other = make.pod("other", node="n2", cpu=4, **LOW)
    theirs, ours = await ask(pair, Offer(pod, nominated_node="n1"), make.node("n2"), other)
    assert theirs.message.endswith("not eligible due to a terminating pod on the nominated node.")
    assert (ours.nominated, ours.victims) == ("n2", {"default/other"})


async def test_a_nomination_that_cannot_be_pursued_is_cleared(pair):
    await pair.store.admin.create(make.priority_class("polite", 50, preemptionPolicy="Never"))
    offer = Offer(make.pod("p", cpu=4, priority_class="polite"), nominated_node="n1")
    theirs, ours = await ask(pair, offer, make.node("n1"), make.pod("holder", node="n1", cpu=4))
    assert (theirs.nominated, ours.nominated) == ("n1", "")


def nominee(**options):
    return make.pod("nominee", schedulingGates=GATE, status={"nominatedNodeName": "n1"}, **HIGH, **options)


async def test_a_nominee_counts_in_its_whole_domain(pair):
    term = {"topologyKey": make.ZONE, "labelSelector": {"matchLabels": APP}}
    repelling = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = make.node("n1", zone="a"), make.node("n2", zone="a"), make.node("n3", zone="b")
    theirs, ours = await ask(pair, make.pod("p", affinity=repelling), nominee(labels=APP, affinity=repelling), *nodes)
    assert (theirs.feasible, ours.feasible) == ({"n2", "n3"}, {"n3"})

    theirs, ours = await ask_again(pair, make.pod("without-terms", labels=APP))
    assert (theirs.feasible, ours.feasible) == ({"n1", "n2", "n3"}, {"n3"})


async def test_another_schedulers_nomination_is_honoured(pair):
    foreign = nominee(cpu=4, scheduler="another")
    theirs, ours = await ask(pair, make.pod("p", cpu=1), foreign, make.node("n1"), make.node("n2"))
    assert (theirs.feasible, ours.feasible) == ({"n1", "n2"}, {"n2"})


def with_image(name, mib):
    return make.node(name, status={"images": [{"names": [make.IMAGE], "sizeBytes": mib * 2**20}]})


async def test_each_nodes_own_size_of_an_image_counts(pair):
    theirs, ours = await ask(pair, make.pod("p"), with_image("n1", 200), with_image("n2", 800))
    assert (theirs.best, ours.best) == (["n1", "n2"], ["n2"])


async def test_the_count_of_nodes_with_an_image_is_current(pair):
    big = make.pod("big", cpu=8)  # Fits nowhere, so it changes no node.
    await ask(pair, big, with_image("n1", 800), make.node("n3"))
    await pair.store.create(with_image("n2", 800))

    async def knows_three_nodes():
        theirs, _ = await ask_again(pair, big)
        return theirs.message.startswith("0/3 ")

    await eventually(knows_three_nodes)
    theirs, ours = await ask_again(pair, make.pod("p"))
    assert (theirs.best, ours.best) == (["n2"], ["n1", "n2"])


async def test_a_holder_on_a_deleted_node_keeps_its_exclusive_claim(pair):
    holder = make.pod("holder", node="gone", claims=["data"])
    pod = make.pod("p", claims=["data"])
    theirs, ours = await ask(pair, pod, holder, make.node("n1"), *disk("data", access_modes=EXCLUSIVE))
    assert theirs.feasible == {"n1"}
    assert "ReadWriteOncePod" in ours.refusal


async def test_an_ephemeral_volume_keeps_its_exclusive_claim(pair):
    volume, claim = disk("holder-data", access_modes=EXCLUSIVE)
    template = {"spec": make.claim("", access_modes=EXCLUSIVE)["spec"]}
    holder = make.pod("holder", node="n1", volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}])
    theirs, ours = await ask(pair, make.pod("p", claims=["holder-data"]), holder, make.node("n1"), volume, claim)
    assert theirs.feasible == {"n1"}
    assert "ReadWriteOncePod" in ours.refusal


async def test_a_port_or_exclusive_claim_with_two_holders_needs_both_gone(pair):
    held = {"node": "n1", "host_ports": [80], "claims": ["data"]}
    holders = make.pod("low", **held, **LOW), make.pod("high", **held, **HIGH)
    await pair.store.create_all([make.node("n1"), *holders, *disk("data", access_modes=EXCLUSIVE)])
    for pod in (make.pod("p", host_ports=[80], **HIGH), make.pod("p", claims=["data"], **HIGH)):
        theirs, ours = await ask(pair, pod)
        assert (theirs.victims, ours.victims) == ({"default/low"}, set())


async def test_the_message_names_a_selected_node_that_is_gone(pair):
    claim = make.claim("data", storage_class="late", annotations={SELECTED_NODE: "gone"})
    theirs, ours = await ask(pair, make.pod("p", claims=["data"]), claim, make.storage_class("late"), make.node("n1"))
    assert "1 node(s) didn't find available persistent volumes to bind." in theirs.message
    assert 'is being provisioned for node "gone", which does not exist' in ours.message


async def test_a_request_beyond_int64_does_not_fit(pair):
    theirs, ours = await ask(pair, make.pod("p", memory="1e30"), make.node("n1"))
    assert theirs.feasible == {"n1"}
    assert ours.refusal == "0/1 nodes are available: 1 Insufficient memory."


async def test_a_nominated_node_that_the_pod_does_not_name_gets_the_usual_reason(pair):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["elsewhere"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    theirs, ours = await ask(pair, Offer(make.pod("p", affinity=affinity), nominated_node="n1"), make.node("n1"))
    assert "1 node(s) didn't match Pod's node affinity/selector." in theirs.message
    assert "1 node(s) didn't satisfy plugin(s) [NodeAffinity]." in ours.message
