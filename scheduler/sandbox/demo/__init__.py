"""`berth demo`: a real control plane, a real `berth run`, and a few scenes that check what they show."""

import asyncio

from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.demo.scenes import SCENES, create_cluster
from scheduler.sandbox.demo.stage import Narrator, Stage
from scheduler.sandbox.kubelet import Kubelet

__all__ = ["Narrator", "run_demo"]


async def run_demo(narrator: Narrator, *, version: str, keep: bool) -> None:
    """Raises SandboxError if a scene has an unexpected outcome. With `keep` it runs until it is cancelled."""
    narrator.say(f"Starting etcd and kube-apiserver {version} on loopback.")
    async with ControlPlane(version=version) as plane, plane.admin() as admin:
        stage = Stage(plane, admin, narrator)
        kubelet = asyncio.create_task(Kubelet(admin.client).run())
        try:
            await create_cluster(stage)
            for title, scene in SCENES:
                await stage.clear()
                narrator.heading(title)
                await scene(stage)
            if keep:
                narrator.heading("The cluster is yours until Ctrl-C")
                narrator.say(f"kubectl --kubeconfig {plane.kubeconfig} get pods -o wide")
                narrator.say(f"berth explain --kubeconfig {plane.kubeconfig} report")
                narrator.say(f"curl {stage.daemons[-1].url}/metrics")
                await asyncio.Event().wait()
        finally:
            kubelet.cancel()
            for daemon in stage.daemons:
                daemon.stop()
    narrator.say("\nDone. The control plane is stopped and its files are removed.")
