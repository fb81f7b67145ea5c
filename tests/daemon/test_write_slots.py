"""How write slots, and the workers that write conditions and Events, are shared between namespaces."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.daemon import write_slots
from scheduler.daemon.write_slots import WriteSlots
from scheduler.kube.fair_queue import FairQueue


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


class Writes:
    """Writes that hold their slot until they are cancelled."""

    def __init__(self, slots):
        self._slots = slots
        self.holding = {}
        self.tasks = []

    async def start(self, lane, count=1, **options):
        self.tasks += [asyncio.create_task(self._write(lane, **options)) for _ in range(count)]
        await settle()

    async def _write(self, lane, **options):
        with self._slots.write(lane, **options) as write:
            await write.acquire()
            self.holding[asyncio.current_task()] = lane
            try:
                await asyncio.Event().wait()
            finally:
                del self.holding[asyncio.current_task()]

    async def end(self, tasks):
        for task in list(tasks):
            task.cancel()
        await settle()

    @property
    def held(self):
        return Counter(self.holding.values())


async def test_each_further_lane_gets_half_of_the_reserve_and_a_freed_slot_goes_to_the_lane_with_fewest():
    writes = Writes(WriteSlots(48, reserve=16))
    for lane in "abcdefg":
        await writes.start(lane, 60)
    assert writes.held == {"a": 48, "b": 8, "c": 4, "d": 2, "e": 1, "f": 1}
    await writes.end(writes.tasks[:1])
    assert (writes.held["a"], writes.held["g"]) == (47, 1)
    await writes.end(writes.tasks)


async def test_any_number_of_lanes_that_are_known_to_be_slow_leave_half_of_the_reserve():
    writes = Writes(WriteSlots(48, reserve=16))
    for lane in range(30):
        await writes.start(lane, 60, slow=True)
    await writes.start("quick")
    assert (writes.held.total(), writes.held["quick"]) == (48 + 8 + 1, 1)
    await writes.end(writes.tasks)


async def test_a_backlogged_lane_stops_pausing_the_caller_and_is_limited_by_itself(monkeypatch):
    slots = WriteSlots(4, reserve=2)
    writes = Writes(slots)
    await writes.start("slow", 10)
    waiting = asyncio.create_task(slots.wait_for_room())
    await settle()
    assert (waiting.done(), slots.room_in("slow")) == (False, None)
    monkeypatch.setattr(write_slots, "BACKLOG_SECONDS", 0)
    await waiting
    assert (slots.room_in("slow"), slots.room_in("other")) == (write_slots.MAX_BACKLOG - 10, None)
    await writes.end(writes.tasks)
    assert slots.room_in("slow") is None


@given(st.lists(st.sampled_from("abc") | st.lists(st.integers(0, 30), max_size=4), max_size=40))
def test_no_slot_is_lost_or_given_twice_whichever_writes_are_cancelled(steps):
    async def play():
        writes = Writes(WriteSlots(3, reserve=2))
        for step in steps:
            if isinstance(step, str):
                await writes.start(step)
            else:
                await writes.end(writes.tasks[index] for index in step if index < len(writes.tasks))
            assert min(3, sum(not task.done() for task in writes.tasks)) <= len(writes.holding) <= 5
        await writes.end(writes.tasks)
        await writes.start("a", 5)
        assert writes.held == {"a": 3}

    asyncio.run(play())


@pytest.mark.parametrize(("stuck", "served"), [("a", 4), ("ab", 6), ("abc", 7)])
async def test_namespaces_whose_items_never_end_leave_a_worker_for_another(stuck, served):
    queue = FairQueue(8)
    for namespace in stuck:
        for number in range(20):
            queue.put(namespace, number)
    for number in range(3):
        queue.put("other", number)
    assert {(await queue.get())[0] for _ in range(served)} == set(stuck)
    for number in range(3):
        assert await queue.get() == ("other", number)
        queue.done("other")
