"""Finds Berth's documents in a configuration file, bare or in ConfigMaps, and turns them into a `Config`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from scheduler.config import condition_taints, kube_scheduler, kube_scheduler_rules
from scheduler.config.condition_taints import ConditionTaints
from scheduler.config.documents import Document, read_file
from scheduler.config.errors import InputError, Place, Problem, closest, describe, raise_if_any
from scheduler.config.kube_scheduler import SchedulerConfig
from scheduler.config.limits import MIB
from scheduler.config.nested import MENTIONS_CONFIG, nested_configurations
from scheduler.config.validation import validate

MAX_BYTES = 4 * MIB

_SCHEDULER = "KubeSchedulerConfiguration"
_TAINTS = "ConditionTaints"
_API_VERSIONS = {_SCHEDULER: kube_scheduler.API_VERSION, _TAINTS: condition_taints.API_VERSION}
_KIND_OF_GROUP = {version.partition("/")[0]: kind for kind, version in _API_VERSIONS.items()}
_UPGRADE = "also drop healthzBindAddress, metricsBindAddress and plugins that v1 removed, such as SelectorSpread"


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """A validated configuration file. Every command starts from one, and `assembly` builds the profiles from it."""

    scheduler: SchedulerConfig
    condition_taints: ConditionTaints | None
    warnings: tuple[Problem, ...]
    document: Document
    """Where `scheduler` was read. `document.problem(("profiles", 0), cause, fix)` locates an error found later."""


def load_config(path: Path | None) -> Config:
    """The configuration in a file, or the defaults. Opens nothing that the file names."""
    found = _find(path) if path else {}
    document = found.get(_SCHEDULER) or Document({}, str(path) if path else "the default configuration")
    problems: list[Problem] = []
    warnings: list[Problem] = []
    taints = None
    try:
        scheduler = kube_scheduler_rules.with_lease_name(validate(SchedulerConfig, document.value, document=document))
        problems += (document.problem(*each) for each in kube_scheduler_rules.errors(scheduler))
        warnings += (document.problem(*each) for each in kube_scheduler_rules.warnings(scheduler))
    except InputError as error:
        problems += error.problems
    if taints_document := found.get(_TAINTS):
        try:
            taints = validate(ConditionTaints, taints_document.value, document=taints_document)
            problems += condition_taints.empty_selector_values(taints_document)
            warnings += condition_taints.warnings(taints_document)
        except InputError as error:
            problems += error.problems
    raise_if_any(problems)
    return Config(scheduler=scheduler, condition_taints=taints, warnings=tuple(warnings), document=document)


def _find(path: Path) -> dict[str, Document]:
    found: dict[str, Document] = {}
    problems: list[Problem] = []
    documents = list(read_file(path, max_bytes=MAX_BYTES))
    for document in _candidates(documents, problems):
        kind = document.value.get("kind")
        problems += document.repeated_keys
        if not _intended_kind(document) and (nested := nested_configurations(document)):
            problems += nested
        elif wrong := _wrong_header(document):
            problems.append(wrong)
        elif kind in found:
            cause = f"a second {kind}; the first is at {found[kind].locate()}"
            problems.append(document.problem(("kind",), cause, "keep one"))
        else:
            found[kind] = document
    raise_if_any(problems)
    if not found:
        raise_if_any(problem for each in documents for problem in nested_configurations(each))
        fix = f'it needs "apiVersion: {kube_scheduler.API_VERSION}" and "kind: {_SCHEDULER}"'
        raise InputError(Problem(Place(str(path)), "holds no configuration, bare or in a ConfigMap", fix))
    return found


def _candidates(documents: Iterable[Document], problems: list[Problem]) -> Iterator[Document]:
    """Yields the documents that may be configuration, and skips manifests of other kinds."""
    for document in (item for whole in documents for item in whole.objects()):
        value = document.value
        if not isinstance(value, dict):
            problems.append(document.problem((), "expected a mapping with apiVersion and kind"))
        elif value.get("kind") == "ConfigMap":
            data = value.get("data")
            for key, text in data.items() if isinstance(data, dict) else ():
                if isinstance(text, str) and MENTIONS_CONFIG.search(text):
                    problems += (repeat for repeat in document.repeated_keys if "data" in repeat.place.path)
                    yield from _candidates(document.embedded(("data", key), text), problems)
        elif _intended_kind(document) or not (value.get("kind") and value.get("apiVersion")):
            yield document


def _intended_kind(document: Document) -> str | None:
    group = str(document.value.get("apiVersion")).partition("/")[0]
    return closest(str(document.value.get("kind")), _API_VERSIONS, cutoff=0.9) or _KIND_OF_GROUP.get(group)


def _wrong_header(document: Document) -> Problem | None:
    kind = _intended_kind(document) or (_TAINTS if "rules" in document.value else _SCHEDULER)
    for key, wanted in ("kind", kind), ("apiVersion", _API_VERSIONS[kind]):
        given = document.value.get(key)
        if given is None:
            return document.problem((key,), "this field is required", f'add "{key}: {wanted}"')
        if given != wanted:
            is_old = kind == _SCHEDULER and str(given).startswith((f"{wanted}alpha", f"{wanted}beta"))
            fix = f"change it to {wanted}" + (f"; {_UPGRADE}" if is_old else "")
            return document.problem((key,), f"{describe(given)} is not supported", fix)
    return None
