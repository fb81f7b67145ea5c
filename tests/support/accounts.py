"""ServiceAccounts with just the permissions that a test grants."""

from scheduler.kube.access import Permission, missing_permissions
from scheduler.kube.client import Client, load_credentials
from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io"


async def account_token(admin, name):
    """Create a ServiceAccount without permissions in `default`, and return a token of it."""
    await admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    return await admin.token(name)


async def grant(plane, admin, account, *permissions: Permission):
    """Grant permissions in every namespace, and wait until they are in force."""
    rules = [
        {
            "verbs": [need.verb],
            "apiGroups": [need.resource.group],
            "resources": [f"{need.resource.plural}/{need.subresource}".rstrip("/")],
            "resourceNames": [need.name] if need.name else [],
        }
        for need in permissions
    ]
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"generateName": f"{account}-"}}
    role = await admin.create(head | {"kind": "ClusterRole", "rules": rules})
    binding = {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
    }
    await admin.create(head | binding)
    async with Client(await load_credentials(plane.kubeconfig_for(token=await admin.token(account)))) as client:

        async def in_force():
            return not await missing_permissions(client, permissions)

        await eventually(in_force)
