import asyncio
import base64
import contextlib
import datetime
import json
import socket
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scheduler.config import ExtenderConfig, InputError
from scheduler.extenders import Extender, ExtenderError, Victims
from scheduler.extenders.transport import REPLY_ALLOWANCE

POD = {"metadata": {"name": "web"}}
POD_JSON = json.dumps(POD).encode()
NODES = {name: json.dumps({"metadata": {"name": name}}).encode() for name in ("a", "b", "c")}
VERBS = {"filterVerb": "filter", "prioritizeVerb": "score", "preemptVerb": "preempt", "bindVerb": "bind", "weight": 3}


def extender_at(url, **fields):
    return Extender(ExtenderConfig.model_validate({"urlPrefix": url, **VERBS, **fields}))


@contextlib.asynccontextmanager
async def serving(reply, *, tls=None, **fields):
    """An extender whose server gives `reply` (JSON, or a handler), and the requests that the server saw."""
    seen = []

    async def handle(request):
        seen.append((request.path, await request.json()))
        return await reply(request) if callable(reply) else web.json_response(reply)

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    url = f"{'https' if tls else 'http'}://user:hunter2@127.0.0.1:{runner.addresses[0][1]}/api/"
    try:
        async with extender_at(url, **fields) as extender:
            yield extender, seen
    finally:
        await runner.cleanup()


def answering(**response):
    async def handler(request):
        return web.Response(**response)

    return handler


async def hanging(request):
    await asyncio.Event().wait()


async def dropping(request):
    request.transport.abort()
    return web.Response()


async def test_filter_sends_whole_nodes_and_gives_every_failed_one_a_reason():
    reply = {"Nodes": {"items": [{"metadata": {"name": "a"}}]}, "NodeNames": None, "FailedNodes": {"b": "no disk"}}
    async with serving(reply) as (extender, seen):
        result = await extender.filter(POD_JSON, NODES)
    items = [json.loads(node) for node in NODES.values()]
    assert seen == [("/api/filter", {"Pod": POD, "Nodes": {"metadata": {}, "items": items}, "NodeNames": None})]
    assert result == {"b": "no disk", "c": "node(s) were rejected by an extender"}


async def test_a_cache_capable_filter_trades_names_in_keys_of_any_case():
    reply = {"nodenames": ["a"], "failedNodes": {"b": "full"}, "FAILEDANDUNRESOLVABLENODES": {"c": "no GPU"}}
    async with serving(reply, nodeCacheCapable=True) as (extender, seen):
        result = await extender.filter(POD_JSON, dict.fromkeys(NODES))
    assert seen[0][1] == {"Pod": POD, "Nodes": None, "NodeNames": ["a", "b", "c"]}
    assert result == {"b": "full", "c": "no GPU"}


async def test_an_empty_filter_reply_passes_no_node():
    async with serving({}) as (extender, _):
        assert (await extender.filter(POD_JSON, NODES)).keys() == NODES.keys()


@pytest.mark.parametrize(
    ("reply", "scores"), [([{"Host": "a", "Score": 10}, {"host": "b", "score": 1}], {"a": 300, "b": 30}), (None, {})]
)
async def test_scores_are_weighted_and_scaled(reply, scores):
    async with serving(reply) as (extender, _):
        assert await extender.prioritize(POD_JSON, NODES) == scores


@pytest.mark.parametrize(
    ("capable", "key", "pod"), [(False, "NodeNameToVictims", POD), (True, "NodeNameToMetaVictims", {"UID": "u1"})]
)
async def test_preempt_sends_pods_or_their_uids(capable, key, pod):
    reply = {"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "u1"}], "NumPDBViolations": 0}}}
    async with serving(reply, nodeCacheCapable=capable) as (extender, seen):
        assert await extender.preempt(POD_JSON, {"a": Victims({"u1": POD_JSON}, 1)}) == {"a": ["u1"]}
    unused = {"NodeNameToVictims": None, "NodeNameToMetaVictims": None}
    assert seen[0][1] == {"Pod": POD, **unused, key: {"a": {"Pods": [pod], "NumPDBViolations": 1}}}


async def test_bind_names_the_pod_and_the_node():
    async with serving({"Error": ""}) as (extender, seen):
        await extender.bind("shop", "web", "u1", "a")
    assert seen == [("/api/bind", {"PodName": "web", "PodNamespace": "shop", "PodUID": "u1", "Node": "a"})]


@pytest.mark.parametrize(
    ("reply", "cause", "unknown"),
    [
        ({"error": "no such device"}, "no such device", False),
        (answering(status=403), "HTTP 403", False),
        (answering(status=307, headers={"Location": "/elsewhere"}), "HTTP 307", False),
        (answering(status=502), "HTTP 502", True),
        (answering(text="<html>"), "not JSON", True),
        (answering(text="[" * 100_000), "not JSON", True),
        (answering(body=b" " * (REPLY_ALLOWANCE + 4096)), "larger than 16 MiB", True),
        (["ok"], "makes no sense", True),
        (dropping, "broke off", True),
        (hanging, "no answer within 0.3s", True),
    ],
)
async def test_a_failed_bind_is_sent_once_and_says_whether_it_may_have_happened(reply, cause, unknown):
    async with serving(reply, httpTimeout="300ms" if reply is hanging else "30s") as (extender, seen):
        with pytest.raises(ExtenderError, match=cause) as raised:
            await extender.bind("shop", "web", "u1", "a")
    assert raised.value.outcome_unknown is unknown
    assert "hunter2" not in str(raised.value)
    assert len(seen) == 1 or reply is hanging


async def test_a_refused_connection_is_a_definite_failure():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        async with extender_at(f"http://user:hunter2@127.0.0.1:{not_listening.getsockname()[1]}") as extender:
            with pytest.raises(ExtenderError, match="cannot connect") as raised:
                await extender.bind("shop", "web", "u1", "a")
    assert not raised.value.outcome_unknown
    assert "hunter2" not in str(raised.value)


async def test_a_question_is_asked_again_after_a_dropped_connection():
    handlers = [answering(text='{"NodeNames": ["b"]}'), dropping]
    async with serving(lambda request: handlers.pop()(request), nodeCacheCapable=True) as (extender, _):
        assert (await extender.filter(POD_JSON, NODES)).keys() == {"a", "c"}


@pytest.mark.parametrize(
    ("verb", "reply", "cause"),
    [
        ("filter", {"NodeNames": ["z"]}, "'z', which was not offered"),
        ("filter", {"NodeNames": "a"}, "makes no sense"),
        ("filter", {"NodeNames": ["a"], "Error": "stale cache"}, "stale cache"),
        ("prioritize", [{"Host": "a", "Score": 1.5}], "makes no sense"),
        ("prioritize", [{"Host": "a", "Score": 2**62}], "makes no sense"),
        ("preempt", {"NodeNameToMetaVictims": {"z": {"Pods": []}}}, "not offered"),
        ("preempt", {"NodeNameToMetaVictims": {"a": {"Pods": [{}]}}}, "makes no sense"),
    ],
)
async def test_nonsense_replies_are_errors(verb, reply, cause):
    offer = {"a": Victims({"u1": None}, 0)} if verb == "preempt" else NODES
    async with serving(reply, nodeCacheCapable=True) as (extender, _):
        with pytest.raises(ExtenderError, match=cause):
            await getattr(extender, verb)(POD_JSON, offer)


async def test_unknown_nodes_among_failures_and_scores_are_ignored():
    reply = {"NodeNames": ["a", "b"], "FailedNodes": {"y": "gone"}, "FailedAndUnresolvableNodes": {"c": "no", "z": "?"}}
    async with serving(reply, nodeCacheCapable=True) as (extender, _):
        assert await extender.filter(POD_JSON, NODES) == {"c": "no"}
    async with serving([{"Host": "z", "Score": 9}, {"Host": "a", "Score": 1}]) as (extender, _):
        assert await extender.prioritize(POD_JSON, NODES) == {"a": 30}


def test_managed_resources_narrow_the_pods_it_wants():
    picky = extender_at("http://extender.invalid", managedResources=[{"name": "example.com/gpu"}])
    assert picky.wants({"cpu", "example.com/gpu"})
    assert not picky.wants({"cpu"})
    assert extender_at("http://extender.invalid").wants(())


@pytest.fixture
def identity(tmp_path):
    """A self-signed certificate for `extender.test`, and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "extender.test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("extender.test")]), critical=False)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "cert").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    return tmp_path / "cert", tmp_path / "key"


def server_tls(identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    return context


@pytest.mark.parametrize("form", ["File", "Data"])
async def test_mutual_tls_from_files_or_data(identity, form):
    tls = server_tls(identity)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(identity[0])
    cert, key = (str(path) if form == "File" else base64.b64encode(path.read_bytes()).decode() for path in identity)
    settings = {"serverName": "extender.test", f"ca{form}": cert, f"cert{form}": cert, f"key{form}": key}
    async with serving({}, tls=tls, tlsConfig=settings) as (extender, seen):
        await extender.bind("shop", "web", "u1", "a")
    assert len(seen) == 1


async def test_certificates_are_verified_unless_the_configuration_says_otherwise(identity):
    for fields in ({}, {"enableHTTPS": True, "tlsConfig": {"caFile": str(identity[0]), "serverName": "other.test"}}):
        async with serving({}, tls=server_tls(identity), **fields) as (extender, _):
            with pytest.raises(ExtenderError, match="certificate verify failed"):
                await extender.bind("shop", "web", "u1", "a")
    for fields in ({"enableHTTPS": True}, {"tlsConfig": {"insecure": True}}):
        async with serving({}, tls=server_tls(identity), **fields) as (extender, seen):
            await extender.bind("shop", "web", "u1", "a")
        assert len(seen) == 1


async def test_a_missing_ca_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="the CA cannot be loaded"):
        await extender_at("https://extender.invalid", tlsConfig={"caFile": str(tmp_path / "absent")}).__aenter__()
