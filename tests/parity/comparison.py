"""The run: offers pods to both schedulers, gets to the bottom of each mismatch, and keeps the tally."""

import json
from collections import Counter
from dataclasses import dataclass, field

from scheduler.plugins.volumes.claims import SELECTED_NODE
from scheduler.sandbox import manifests
from tests.parity import random_pods
from tests.parity.changes import Changes
from tests.parity.dice import NAMESPACES, Dice
from tests.parity.intended import CAUSES
from tests.parity.outcome import differences
from tests.parity.world import World

VERDICTS_PER_CLUSTER = 500


@dataclass
class Tally:
    verdicts: Counter = field(default_factory=Counter)
    """By profile and kind of outcome."""
    rejections: Counter = field(default_factory=Counter)
    """Nodes by filter, in verdicts that agree."""
    worded: Counter = field(default_factory=Counter)
    """Those of them in refusals, where the reason was compared too."""
    scores: int = 0
    victims: int = 0
    changes: int = 0
    intended: Counter = field(default_factory=Counter)
    restarts: list = field(default_factory=list)
    """Mismatches that went away when kube-scheduler was restarted."""
    unlisted: list = field(default_factory=list)


class Comparison:
    """`dump_to` is a directory for the cluster behind each unlisted difference."""

    def __init__(self, pair, *, seed, dump_to, say=lambda text: None):
        self.tally = Tally()
        self._pair, self._seed, self._dump_to, self._say = pair, seed, dump_to, say

    async def run(self, count, *, until=lambda tally: False):
        store = self._pair.store
        await store.admin.create_all(random_pods.CLASSES)
        await store.create_all(map(manifests.namespace, NAMESPACES))
        for first in range(0, count, VERDICTS_PER_CLUSTER):
            dice = Dice(f"{self._seed}/{first}")
            world = World(self._pair, dice)
            changes = Changes(world, self._pair, dice)
            await world.build()
            for number in range(first + 1, min(first + VERDICTS_PER_CLUSTER, count) + 1):
                await world.carry_out(await self._compare(world.offer(), number))
                if until(self.tally):
                    return self.tally
                if dice.chance(0.45):
                    await changes.make_one()
                    self.tally.changes += 1
            await world.clear()
            self._say(f"{number} verdicts, {len(self.tally.unlisted)} unlisted differences")
        return self.tally

    async def _compare(self, offer, number):
        pair, tally = self._pair, self.tally
        await pair.catch_up()
        pair.subject.let_waits_expire()
        answers, causes = await pair.offer(offer), []
        while answers.theirs != answers.ours and (cause := await self._remove_a_cause(answers)):
            causes.append(cause)
            answers = await pair.offer(offer)
        if lagging := differences(answers.theirs, answers.ours):
            await pair.withdraw(answers)
            await pair.restart_kube_scheduler()
            answers = await pair.offer(offer)
            if answers.theirs == answers.ours:
                tally.restarts.append(number)
                self._say("\n  ".join([f"verdict {number} agreed only after kube-scheduler was restarted:", *lagging]))
        tally.verdicts[answers.pod.scheduler_name, answers.theirs.kind] += 1
        if answers.theirs != answers.ours:
            tally.unlisted.append(self._describe(answers, number))
            self._say(tally.unlisted[-1])
            return answers
        tally.intended.update(set(causes))
        tally.rejections += answers.rejections
        tally.worded += Counter() if answers.ours.feasible else answers.rejections
        tally.scores += len(answers.ours.totals)
        tally.victims += len(answers.ours.victims)
        return answers

    async def _remove_a_cause(self, answers):
        store = self._pair.store
        for cause, find in CAUSES.items():
            if culprits := find(answers, store, self._pair.subject.engine):
                for culprit in culprits:
                    if culprit["kind"] == "PersistentVolumeClaim":
                        await store.patch(culprit, {"metadata": {"annotations": {SELECTED_NODE: None}}})
                    else:
                        await store.delete(culprit)
                await self._pair.withdraw(answers)
                await self._pair.catch_up()
                self._pair.subject.let_waits_expire()
                return cause
        return None

    def _describe(self, answers, number):
        self._dump_to.mkdir(parents=True, exist_ok=True)
        path = self._dump_to / f"seed-{self._seed}-verdict-{number}.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": self._pair.store.everything()}))
        return "\n  ".join(
            [
                f"DIFFERENCE in verdict {number}: pod {answers.pod}, profile {answers.pod.scheduler_name}",
                *differences(answers.theirs, answers.ours),
                f"the cluster and the pod: {path}",
                f"to repeat it: make parity ARGS='--seed {self._seed} --count {number} --devices 0'",
            ]
        )
