"""When a pod that waits in PreBind gets its nomination. `test_pre_bind.py` shows it on the API server."""

from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from scheduler.daemon.nominator import Nominator
from scheduler.daemon.write_slots import WriteSlots


@pytest.mark.parametrize(
    ("writes", "state", "nominated_at"),
    [
        ({}, {}, [0.2]),
        ({"team": 15}, {}, [0.2]),
        ({"other": 32}, {}, [0.2]),
        ({"team": 16}, {}, [30]),
        ({}, {"preparing": False}, []),
        ({}, {"cancelled": True}, []),
    ],
)
def test_a_burst_in_its_namespace_delays_a_nomination_for_a_limited_time(writes, state, nominated_at):
    slots, conditions = WriteSlots(32, reserve=16), Mock()
    nominator = Nominator(slots, conditions)
    nominator.add(Mock(pod=Mock(namespace="team"), **{"preparing": True, "cancelled": False} | state), began=0)
    seen = []
    conditions.nominate.side_effect = lambda *_: seen.append(now)
    with ExitStack() as under_way:
        for namespace, count in writes.items():
            for _ in range(count):
                under_way.enter_context(slots.write(namespace))
        for now in (0.05, 0.2, 29, 30, 60):
            nominator.nominate_waiting_pods(now)
    assert seen == nominated_at
