"""`berth untaint`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from scheduler.cli.options import ConfigOption, ContextOption, KubeconfigOption
from scheduler.cli.terminal import BAD_INPUT, print_errors, print_lines


def untaint(
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the taints and leave them.")] = False,
) -> None:
    """Remove Berth's condition taints from every node.

    Stop Berth first, or it puts them back. The prefix is that of --config, or else condition.berth.
    """
    import asyncio

    from scheduler.config import load_config
    from scheduler.config.condition_taints import ConditionTaints
    from scheduler.config.settings import load_settings
    from scheduler.kube.errors import CredentialsError, KubeError

    settings = load_settings(config=config, kubeconfig=kubeconfig)
    loaded = load_config(settings.config)
    prefix = (loaded.condition_taints or ConditionTaints()).prefix
    # As for kubectl, $KUBECONFIG wins over the service account of the pod that the command runs in.
    named = os.environ.get("KUBECONFIG") or loaded.scheduler.client_connection.kubeconfig
    kubeconfig = settings.kubeconfig or (Path(named) if named else None)
    try:
        all_removed = asyncio.run(_untaint(kubeconfig, context=context, prefix=prefix, dry_run=dry_run))
    except KubeError as error:
        print_errors([error])
        raise typer.Exit(BAD_INPUT if isinstance(error, CredentialsError) else 1) from None
    raise typer.Exit(0 if all_removed else 1)


async def _untaint(kubeconfig: Path | None, *, context: str | None, prefix: str, dry_run: bool) -> bool:
    from scheduler.kube.client import Client, load_credentials
    from scheduler.taints.nodes import listed
    from scheduler.taints.untaint import untaint

    found = refused = 0
    async with Client(await load_credentials(kubeconfig, context=context)) as client:
        async for node, taints, refusal in untaint(client, prefix=prefix, dry_run=dry_run):
            found += 1
            if refusal:
                refused += 1
                print_errors([f"{node}: cannot remove {listed(taints)}: {refusal}"])
            else:
                print_lines([f"{node}: {'would remove' if dry_run else 'removed'} {listed(taints)}"])
    if not found:
        print_lines([f"No node has a taint under {prefix}/."])
    return not refused
