import numpy as np
import pytest

from tests.plugins.exhaustive import answer, blocked_instances, compare, sound_answer


def test_cross_node_preemption_is_as_cheap_as_trying_every_set_of_victims():
    tally = compare(400)
    assert tally["victims on other nodes: 2 or more"] > 40
    assert tally["no answer"] > 40


@pytest.mark.parametrize("max_trials", [3, 6])
def test_a_search_that_is_cut_short_still_evicts_enough_and_no_more(max_trials):
    answers = [sound_answer(oracle, max_trials=max_trials) for _, oracle in blocked_instances(200)]
    assert sum(map(bool, answers)) > 50


def reprieve(oracle, position):
    """kube-scheduler's way on one node: take all off, then give each back that can be. Returns cost and victims."""
    node, strict = oracle.instance.nodes[position], oracle.instance.strict
    here = np.array([[t.node is node and not (strict and oracle.protected(t)) for t in oracle.evictable]], dtype=bool)
    violating, breaking = oracle.violating(here)[0], oracle.breaking(here)[0]
    bits = np.flatnonzero(here[0]).tolist()
    victims = sum(1 << bit for bit in bits)
    if not oracle.fits[victims, position]:
        return None
    free = (breaking | (oracle.in_gang & (oracle.gang_spare < 0))) & ~violating
    singly = [[1 << bit for bit in bits if kind[bit]] for kind in (violating, ~violating & ~free, free)]
    whole_gang = sum(1 << bit for bit in bits if breaking[bit] and not violating[bit])
    for group in (*singly[0], whole_gang, *singly[1], *singly[2]):
        if oracle.fits[victims & ~group, position]:
            victims &= ~group
    if not oracle.permitted[victims]:
        return None
    gone = oracle.gone[victims]
    return (int((gone & violating).sum()), *oracle.costs[victims, 1:].tolist()), victims


def test_ranking_nodes_by_columns_is_as_cheap_as_a_reprieve_on_each_node():
    contested = 0
    for seed, oracle in blocked_instances(500):
        instance = oracle.instance
        everyone = np.array([[True] * len(instance.tenants), [t.state != "nominated" for t in instance.tenants]])
        helpful = np.flatnonzero(oracle.has_peer(everyone).all(axis=0)).tolist()
        found = answer(instance, "DefaultPreemption")
        if oracle.fits[0, helpful].any():
            assert found and not found[1] and oracle.fits[0, found[0]], seed
            continue
        plain = {position: result for position in helpful if (result := reprieve(oracle, position))}
        assert bool(found) == bool(plain), seed
        if found:
            assert plain[found[0]] == (min(plain.values())[0], oracle.number(found[1])), seed
            contested += len({cost for cost, _ in plain.values()}) > 1
    assert contested > 40
