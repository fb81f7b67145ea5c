"""Puts the result of an attempt into a few words, by the plugins and rules that it names."""

from scheduler.engine.engine import Engine
from scheduler.engine.results import Placement, ScheduleResult, Unplaced
from scheduler.framework import Pod
from scheduler.offline.pending.report import Cause
from scheduler.offline.serving import provisioning_claims


def cause_of(result: ScheduleResult, engine: Engine) -> Cause:
    """Call it before the result is committed."""
    if isinstance(result, Placement):
        if any(provisioning_claims(result.pod, engine.cluster)):
            return Cause("volume", "its volume is being provisioned")
        return Cause("fits", "fits now")
    if result.error:
        return Cause("error", result.message)
    if result.plan and result.nominated_node:
        text = "will preempt other pods" if result.victims else "waits for other pods to leave"
        return Cause("preemption", text, result.plan.plugin)
    if (best := result.shortfall) and best.blocked and (gang := engine.gangs.gang_of(result.pod)):
        cause = _rejection(best.blocked)
        text = f"{len(gang.placed) + len(best.placed):,} of {gang.min_members:,} fit: {cause.text}"
        return Cause(cause.type, text, cause.plugin)
    if not result.findings and (plugin := _gang_plugin(result.pod, engine)):
        return Cause("gang", result.message.rstrip("."), plugin)
    return _rejection(result)


def _gang_plugin(pod: Pod, engine: Engine) -> str | None:
    plugin = engine.cycle_of(pod).profile.gang_plugin(pod)
    return plugin.name if plugin else None


def _rejection(result: Unplaced) -> Cause:
    """Filters run in order, so the last plugin that rejected a node speaks for the nodes that came closest."""
    if result.holds:
        plugin, description = result.holds[0]
        return Cause("held", description.rstrip("."), plugin)
    if not result.findings:
        return Cause("rejected", result.message.rstrip("."))
    # That other nodes are outside a gang's domain does not say why it fails inside.
    area = result.area
    findings = [each for each in result.findings if not area or (each.nodes & area.nodes).any()] or result.findings
    plugin = findings[-1].plugin
    own = sorted((each for each in findings if each.plugin == plugin), key=lambda each: -each.nodes.sum())
    reasons = dict.fromkeys(each.rejection.reason.removeprefix("node(s) ").rstrip(".") for each in own)
    return Cause("rejected", ", ".join(list(reasons)[:2]), plugin)
