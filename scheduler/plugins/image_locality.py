import numpy as np

from scheduler.framework import MAX_SCORE, Cluster, Indexes, Numbers, Pod, ScorePlugin

_MIB = 2**20
_TOO_SMALL_TO_MATTER = 23 * _MIB
_CAP_PER_CONTAINER = 1000 * _MIB


class ImageLocality(ScorePlugin[Pod]):
    """Prefers nodes that already have the pod's images."""

    def score(self, pod: Pod, cluster: Cluster, rows: Indexes) -> Numbers | int:
        images = [found for name in pod.images if (found := cluster.image(name))]
        if not images:
            return 0
        # A rare image counts for less, or its few nodes would attract every replica.
        present = sum(np.floor(sizes.take(rows) * (nodes / cluster.node_count)) for sizes, nodes in images)
        low, high = _TOO_SMALL_TO_MATTER, _CAP_PER_CONTAINER * len(pod.images)
        scores: Numbers = np.floor(MAX_SCORE * (np.clip(present, low, high) - low) / (high - low))
        return scores
