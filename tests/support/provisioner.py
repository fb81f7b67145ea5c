"""Does what an external provisioner does, when a test says so."""

from scheduler.sandbox import manifests as m
from tests.support import daemon

SELECTED_NODE = "volume.kubernetes.io/selected-node"


async def selected_node(admin, claim, *, until=daemon.until):
    async def check():
        return (await admin.get(claim))["metadata"].get("annotations", {}).get(SELECTED_NODE)

    return await until(check)


async def provision(admin, claim, *, node_labels=None, until=daemon.until):
    """Makes the claim's volume and returns it. Unless `node_labels` is given, only the selected node can reach it."""
    node = await selected_node(admin, claim, until=until)
    stored = await admin.get(claim)
    volume = m.volume(
        f"for-{stored['metadata']['name']}",
        storage_class=stored["spec"]["storageClassName"],
        access_modes=stored["spec"]["accessModes"],
        node_labels={m.HOSTNAME: node} if node_labels is None else node_labels,
        claimRef={key: stored["metadata"][key] for key in ("namespace", "name", "uid")},
    )
    return await admin.create(volume | {"status": None})
