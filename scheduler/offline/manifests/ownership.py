"""Tells the workloads that are already running, as in a dump, from those that have yet to create anything."""

from scheduler.offline.manifests.manifest import Manifest
from scheduler.offline.manifests.operators import OPERATORS
from scheduler.offline.manifests.reading import Reading


def leave_out_owners(reading: Reading) -> list[str]:
    """Takes every object that owns another out of those to expand and those that cannot be. Returns notes.

    Built-in workloads stay, since their controllers are simulated and create only the pods that are missing.
    """
    uids, keys = set(), set()
    for manifest in (*reading.manifests, *reading.other_owned):
        for owner in manifest.metadata.get("ownerReferences", ()):
            uids.add(owner.get("uid"))
            keys.add((owner.get("kind"), manifest.namespace, owner.get("name")))

    def is_owner(manifest: Manifest) -> bool:
        # A manifest that has not been through an API server has no UID to be known by.
        key = manifest.kind.partition(".")[0], manifest.namespace, manifest.name
        return key in keys or (manifest.stored and manifest.metadata["uid"] in uids)

    expandable = dict.fromkeys(each for each in reading.manifests if each.kind in OPERATORS and is_owner(each))
    unexpanded = dict.fromkeys(filter(is_owner, reading.unexpanded))
    reading.skipped.update(each.kind for each in expandable)
    reading.manifests = [each for each in reading.manifests if each not in expandable]
    reading.unexpanded = [each for each in reading.unexpanded if each not in unexpanded]
    return [
        f"{each} already owns objects in the input, so any change in {each.place} is not simulated."
        for each in (*expandable, *unexpanded)
        if not each.stored
    ]
