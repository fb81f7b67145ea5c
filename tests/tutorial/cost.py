"""Measures the tutorial's two forms of one filter: `python -m tests.tutorial.cost`."""

import statistics
import time

from scheduler.testing import Harness, make_node, make_pod
from tests.tutorial.listings import FILES

NODES, PODS, ROUNDS = 5000, 300, 7


def plugin(file, name):
    namespace = {"__name__": file}
    exec(FILES[file], namespace)
    return namespace[name]()


def main():
    carbon = plugin("carbon.py", "Carbon")
    carbon.grams_by_zone = {"a": 30.0, "b": 450.0}
    harnesses = {
        "default plugins": Harness(),
        "with the FilterPlugin": Harness(plugin("maintenance_at_once.py", "Maintenance")),
        "with the NodeFilter": Harness(plugin("maintenance.py", "Maintenance")),
        "with the NodeScore": Harness(carbon),
    }
    marked = {"example.com/maintenance": "disk"}
    nodes = [make_node(f"n{i}", zone="abc"[i % 3], labels=marked if i % 10 == 0 else {}) for i in range(NODES)]
    times = {label: [] for label in harnesses}
    for harness in harnesses.values():
        harness.add(*nodes)
    for turn in range(ROUNDS):
        for label, harness in harnesses.items():
            harness.add(*(make_pod(f"p{turn}-{i}", cpu="100m", memory="100Mi") for i in range(PODS)))
            began = time.process_time()
            placed = harness.run()
            times[label].append((time.process_time() - began) / len(placed))
    for label, seconds in times.items():
        print(f"{label:24}{statistics.median(seconds) * 1000:.2f} ms of CPU a pod")


if __name__ == "__main__":
    main()
