"""Turns users' manifests into the objects that a cluster would hold, all as plain dicts.

`read_manifests` reads and checks them; `expand` does what the API server and the controllers would do with them.
"""

from scheduler.offline.manifests.expansion import Expansion, expand
from scheduler.offline.manifests.manifest import Manifest
from scheduler.offline.manifests.ownership import leave_out_owners
from scheduler.offline.manifests.reading import Reading, adopt, read_manifests

__all__ = ["Expansion", "Manifest", "Reading", "adopt", "expand", "leave_out_owners", "read_manifests"]
