"""Valid objects and faults that could stop scheduling, each measured against its target."""

from tests.bench.hostile import dimensions, in_memory, live, metadata

HEADING = ("Case", "Figure", "Measured", "Target", "Met")
CASES = {
    "gang-preempts": live.gang_preempts,
    "large-gang": live.large_gang,
    "many-terms": live.many_terms,
    "waiting-gangs": live.waiting_gangs,
    "slow-webhook": live.slow_webhook,
    "extender-binds": live.extender_binds,
    "relist": live.relist,
    "index-labels": in_memory.index_labels,
    "running-terms": in_memory.running_terms,
    "local-volumes": in_memory.local_volumes,
    "metadata": metadata.peak_memory,
    "dimensions": dimensions.growth,
}


async def rows(cases, scale):
    """A case takes a function that scales its sizes, and yields (what, the figure, the most that it may be)."""
    for name in cases or CASES:
        async for what, figure, most in CASES[name](lambda size: max(1, round(size * scale))):
            shown = f"{figure:,}" if isinstance(figure, int) else f"{figure:.2f}"
            target = ("", "") if most is None else (f"at most {most}", "yes" if figure <= most else "**no**")
            yield name, what, shown, *target
