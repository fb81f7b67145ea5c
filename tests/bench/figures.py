"""Repeats a measurement, and words its spread."""

from statistics import median

from tests.bench.clusters import progress


async def take_turns(names, measure, runs):
    """Each name's results. They take turns, so that a slow spell of the machine hits them alike."""
    results = {name: [] for name in names}
    for _ in range(runs):
        for name, found in results.items():
            found.append(await measure(name))
            progress(f"  {name}: " + ", ".join(f"{figure:.4g}" for figure in found[-1]))
    return results


def with_range(values, form):
    return f"{median(values):{form}} ({min(values):{form}}-{max(values):{form}})"
