"""Shows autoscalers and other schedulers where a pod will go while it waits in PreBind, or for its gang."""

import asyncio
import time

from scheduler.daemon.attempt import Attempt
from scheduler.daemon.conditions import Conditions
from scheduler.daemon.write_slots import WriteSlots

_WAITING_SECONDS = 0.1
_BURST_OF_WRITES = 16
_WAITING_SECONDS_IN_A_BURST = 30.0


class Nominator:
    """Has `nominatedNodeName` written for each attempt that takes long to reach its Bind step."""

    def __init__(self, plugin_writes: WriteSlots, conditions: Conditions) -> None:
        self._plugin_writes = plugin_writes
        self._conditions = conditions
        self._began: dict[Attempt, float] = {}

    def add(self, attempt: Attempt, began: float) -> None:
        self._began[attempt] = began

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_WAITING_SECONDS)
            self.nominate_waiting_pods(time.monotonic())

    def nominate_waiting_pods(self, now: float) -> None:
        earlier, self._began = self._began, {}
        for attempt, began in earlier.items():
            if not attempt.preparing or attempt.cancelled:
                continue
            # In a burst, pods wait for their plugins' own writes, which a nomination for each would only slow down.
            in_burst = self._plugin_writes.unfinished_in(attempt.pod.namespace) >= _BURST_OF_WRITES
            if now - began < (_WAITING_SECONDS_IN_A_BURST if in_burst else _WAITING_SECONDS):
                self._began[attempt] = began
            else:
                self._conditions.nominate(attempt.pod, attempt.node_name)
