"""The errors and warnings of KubeSchedulerConfiguration that involve several fields. `assembly` checks the plugins."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from scheduler.config.errors import FieldPath, FieldProblem, describe
from scheduler.config.kube_scheduler import DEFAULT_SCHEDULER_NAME, SchedulerConfig
from scheduler.model.names import SUBDOMAIN_RULE, is_subdomain

_KUBE_SCHEDULER = "default-scheduler"
_KUBE_LEASE = "kube-scheduler"
_RETRY_JITTER = 1.2


def with_lease_name(config: SchedulerConfig) -> SchedulerConfig:
    """Names the lease after the scheduler, so that it never competes for kube-scheduler's by accident."""
    if config.leader_election.resource_name:
        return config
    name = config.profiles[0].scheduler_name
    if not is_subdomain(name):
        # The digest keeps schedulers apart whose names differ only in what a lease's name cannot hold.
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:200].strip("-") or DEFAULT_SCHEDULER_NAME
        name = f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    if name == _KUBE_LEASE:
        name = f"{DEFAULT_SCHEDULER_NAME}-{name}"
    election = config.leader_election.model_copy(update={"resource_name": name})
    return config.model_copy(update={"leader_election": election})


def errors(config: SchedulerConfig) -> Iterator[FieldProblem]:
    if config.pod_max_backoff_seconds < config.pod_initial_backoff_seconds:
        cause = f"{config.pod_max_backoff_seconds} is less than podInitialBackoffSeconds"
        yield ("podMaxBackoffSeconds",), cause, f"make it at least {config.pod_initial_backoff_seconds}"
    if config.leader_election.leader_elect:
        yield from _election_errors(config)
    yield from _profile_errors(config)
    yield from _extender_errors(config)


def warnings(config: SchedulerConfig) -> Iterator[FieldProblem]:
    for index, profile in enumerate(config.profiles):
        if profile.scheduler_name == _KUBE_SCHEDULER:
            cause = f"beside the cluster's own scheduler, both will place every pod of {_KUBE_SCHEDULER}"
            yield ("profiles", index, "schedulerName"), cause, "rename the profile unless Berth replaces kube-scheduler"
        elif not re.fullmatch(r"[!-~]+", profile.scheduler_name):
            cause = f"{describe(profile.scheduler_name)} has spaces or unusual characters, which pods must repeat"
            yield ("profiles", index, "schedulerName"), cause, None
    for index, extender in enumerate(config.extenders):
        if extender.name.startswith("https:") and extender.skips_verification:
            yield ("extenders", index), "the extender's certificate is not verified", "give tlsConfig a CA"


def _election_errors(config: SchedulerConfig) -> Iterator[FieldProblem]:
    election, at = config.leader_election, ("leaderElection",)
    if election.lease_duration <= election.renew_deadline:
        cause = f"{election.lease_duration:g}s must be longer than renewDeadline ({election.renew_deadline:g}s)"
        yield (*at, "leaseDuration"), cause, None
    elif election.lease_duration < 1:
        yield (*at, "leaseDuration"), "a Lease counts whole seconds", "make it at least 1s"
    if election.renew_deadline <= _RETRY_JITTER * election.retry_period:
        cause = f"{election.renew_deadline:g}s must be over {_RETRY_JITTER} times retryPeriod"
        yield (*at, "renewDeadline"), f"{cause} ({election.retry_period:g}s)", None
    if election.resource_lock != "leases":
        yield (*at, "resourceLock"), f"{describe(election.resource_lock)} is not supported", 'use "leases"'
    for key, name in (("resourceName", election.resource_name), ("resourceNamespace", election.resource_namespace)):
        if name and not is_subdomain(name):
            yield (*at, key), f"{describe(name)} is not a valid name", SUBDOMAIN_RULE
    # Without a namespace the lease is in Berth's own, which may well be kube-system.
    is_kube_lease = election.resource_name == _KUBE_LEASE and election.resource_namespace in (None, "kube-system")
    if is_kube_lease and all(profile.scheduler_name != _KUBE_SCHEDULER for profile in config.profiles):
        cause = f"kube-system/{_KUBE_LEASE} is the default scheduler's lease, and winning it would stop that scheduler"
        yield (*at, "resourceName"), cause, "remove resourceName or choose another"


def _profile_errors(config: SchedulerConfig) -> Iterator[FieldProblem]:
    profiles = list(enumerate(config.profiles))
    yield from _repeats((("profiles", i, "schedulerName"), profile.scheduler_name) for i, profile in profiles)
    for i, profile in profiles:
        entries = enumerate(profile.plugin_config)
        yield from _repeats((("profiles", i, "pluginConfig", j, "name"), entry.name) for j, entry in entries)


def _extender_errors(config: SchedulerConfig) -> Iterator[FieldProblem]:
    extenders = list(enumerate(config.extenders))
    for i, extender in extenders:
        if extender.prioritize_verb and extender.weight <= 0:
            yield ("extenders", i, "weight"), "an extender with a prioritizeVerb needs a positive weight", None
        tls, at = extender.tls_config, ("extenders", i, "tlsConfig")
        if tls.insecure and (tls.ca_file or tls.ca_data):
            yield (*at, "insecure"), "a CA is given but would not be used", "remove one of them"
        if bool(tls.cert_file or tls.cert_data) != bool(tls.key_file or tls.key_data):
            yield at, "a client certificate and its key go together", "give both or neither"
    for i in [i for i, extender in extenders if extender.bind_verb][1:]:
        yield ("extenders", i, "bindVerb"), "only one extender may bind", None
    yield from _repeats(
        (("extenders", i, "managedResources", j, "name"), resource.name)
        for i, extender in extenders
        for j, resource in enumerate(extender.managed_resources)
    )


def _repeats(names: Iterable[tuple[FieldPath, str]]) -> Iterator[FieldProblem]:
    seen = set()
    for path, name in names:
        if name in seen:
            yield path, f"{describe(name)} appears twice", "each may be named only once"
        seen.add(name)
