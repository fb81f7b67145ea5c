"""Which answers to an eviction mean that the victim is gone already."""

import pytest

from scheduler.daemon.evictor import says_gone
from scheduler.kube.client import ApiError
from scheduler.testing import make_pod

VICTIM = make_pod("druid-0")


@pytest.mark.parametrize(
    ("status", "message", "gone"),
    [
        (404, 'pods "druid-0" not found', True),
        (409, f"the UID in the precondition ({VICTIM.uid}) does not match the UID in record (other)", True),
        (409, f"Precondition failed: UID in precondition: {VICTIM.uid}, UID in object meta: other", True),
        (422, f'Pod "druid-0" is invalid: metadata.uid: Invalid value: "{VICTIM.uid}": field is immutable', True),
        (422, "pods \"druid-0\" is forbidden: ValidatingAdmissionPolicy 'keep' denied request", False),
        (422, 'pods "web" is forbidden: see the guide', False),
        (409, 'Operation cannot be fulfilled on pods "druid-0": the object has been modified', False),
    ],
)
def test_only_a_missing_pod_or_a_failed_uid_guard_means_gone(status, message, gone):
    assert says_gone(ApiError(status, message=message), VICTIM) is gone
