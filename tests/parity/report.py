"""Puts a run's tally into words, and says whether it passed."""

from scheduler.framework import FilterPlugin
from scheduler.plugins import DEFAULT_PLUGINS
from tests.parity import profiles
from tests.parity.intended import CAUSES

# NodeName has nothing to reject: a pod that names its node is never scheduled. kube-scheduler 1.34 has no
# NodeDeclaredFeatures or GangScheduling, and DynamicResources has a comparison of its own.
_NOT_COMPARED = ("NodeName", "NodeDeclaredFeatures", "GangScheduling", "DynamicResources")
FILTERS = [each.name for each in DEFAULT_PLUGINS if issubclass(each, FilterPlugin) and each.name not in _NOT_COMPARED]
_KINDS = ("placed", "refused", "nominated")


def failures(tally, *, min_rejections):
    found = [f"{len(tally.unlisted)} unlisted difference(s)"] if tally.unlisted else []
    rare = [name for name in FILTERS if tally.rejections[name] < min_rejections]
    return found + [f"{name} rejected a node fewer than {min_rejections} times" for name in rare]


def _table(head, rows):
    width = max(len(row[0]) for row in [head, *rows])
    return "\n".join(row[0].ljust(width) + "".join(f"{cell:>16}" for cell in row[1:]) for row in [head, *rows])


def render(tally):
    by_profile = [(name, *(tally.verdicts[name, kind] for kind in _KINDS)) for name in profiles.NAMES]
    by_filter = [(name, tally.rejections[name], tally.worded[name]) for name in FILTERS]
    return "\n\n".join(
        [
            _table(("profile", *_KINDS), by_profile),
            _table(("filter", "nodes rejected", "in refusals"), by_filter),
            _table(("intended difference", "verdicts"), [(cause, tally.intended[cause]) for cause in CAUSES]),
            f"{tally.verdicts.total()} verdicts with {tally.changes} changes between them; "
            f"{tally.scores} node scores and {tally.victims} victims agreed\n"
            f"{len(tally.restarts)} agreed only after kube-scheduler was restarted\n"
            f"{len(tally.unlisted)} unlisted differences",
        ]
    )
