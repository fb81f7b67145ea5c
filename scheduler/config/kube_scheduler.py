"""The fields of KubeSchedulerConfiguration v1, and the rules on single fields. Durations are in seconds."""

import base64
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from scheduler.config.fields import Duration, Int32, Section
from scheduler.model.names import is_qualified_name

API_VERSION = "kubescheduler.config.k8s.io/v1"
DEFAULT_SCHEDULER_NAME = "berth"

Percentage = Annotated[int, Field(ge=0, le=100)]
Name = Annotated[str, Field(min_length=1)]


def _unset_if_empty(cls: type[Section], value: Any, info: ValidationInfo) -> Any:
    """Go cannot tell a zero from an absent field, so generated files use zeros to ask for the default."""
    return value or cls.model_fields[str(info.field_name)].default


def _from_base64(value: object) -> bytes:
    try:
        return base64.b64decode("".join(value.split()) if isinstance(value, str) else "?", validate=True)
    except ValueError:
        raise ValueError("this is not base64; encode the PEM text with `base64`") from None


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("this is not an HTTP address; write it as http://host:port/path or https://host:port/path")
    return url


def _extended_resource(name: str) -> str:
    if "/" not in name or "kubernetes.io/" in name or name.startswith("requests.") or not is_qualified_name(name):
        raise ValueError("this is not an extended resource; name one such as example.com/gpu")
    return name


Pem = Annotated[bytes, BeforeValidator(_from_base64)]


class PluginRef(Section):
    name: Name
    weight: Annotated[Int32, Field(ge=0)] = 0


class PluginSet(Section):
    enabled: list[PluginRef] = Field(default_factory=list)
    disabled: list[PluginRef] = Field(default_factory=list)


class Plugins(Section):
    pre_enqueue: PluginSet = Field(default_factory=PluginSet)
    queue_sort: PluginSet = Field(default_factory=PluginSet)
    pre_filter: PluginSet = Field(default_factory=PluginSet)
    filter: PluginSet = Field(default_factory=PluginSet)
    post_filter: PluginSet = Field(default_factory=PluginSet)
    pre_score: PluginSet = Field(default_factory=PluginSet)
    score: PluginSet = Field(default_factory=PluginSet)
    reserve: PluginSet = Field(default_factory=PluginSet)
    permit: PluginSet = Field(default_factory=PluginSet)
    pre_bind: PluginSet = Field(default_factory=PluginSet)
    bind: PluginSet = Field(default_factory=PluginSet)
    post_bind: PluginSet = Field(default_factory=PluginSet)
    multi_point: PluginSet = Field(default_factory=PluginSet)
    # Points of releases after 1.34, which generators write even when they are empty.
    placement_generate: PluginSet = Field(default_factory=PluginSet)
    placement_score: PluginSet = Field(default_factory=PluginSet)
    pod_group_post_filter: PluginSet = Field(default_factory=PluginSet)


class PluginConfig(Section):
    name: Name
    args: dict[str, Any] = Field(default_factory=dict)


class ProfileConfig(Section):
    scheduler_name: Name = DEFAULT_SCHEDULER_NAME
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: Plugins = Field(default_factory=Plugins)
    plugin_config: list[PluginConfig] = Field(default_factory=list)


class LeaderElection(Section):
    leader_elect: bool = True
    lease_duration: Duration = 15.0
    renew_deadline: Duration = 10.0
    retry_period: Duration = 2.0
    resource_lock: str = "leases"
    resource_name: str = ""
    """`load_config` fills this in from the first profile's scheduler name."""
    resource_namespace: str | None = None
    """None stands for the namespace that Berth runs in."""

    _defaults = field_validator(
        "lease_duration", "renew_deadline", "retry_period", "resource_lock", "resource_namespace"
    )(_unset_if_empty)


class ClientConnection(Section):
    kubeconfig: str | None = None
    accept_content_types: str = ""
    content_type: str = ""
    qps: float | None = None
    """None: no limit on the client's side."""
    burst: Annotated[Int32, Field(ge=0)] = 100

    _defaults = field_validator("kubeconfig", "burst")(_unset_if_empty)

    @field_validator("qps")
    @classmethod
    def _unlimited_unless_positive(cls, qps: float | None) -> float | None:
        return qps if qps and qps > 0 else None


class TlsConfig(Section):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: Pem = b""
    key_data: Pem = Field(default=b"", repr=False)
    ca_data: Pem = b""


class ManagedResource(Section):
    name: Annotated[str, AfterValidator(_extended_resource)]
    ignored_by_scheduler: bool = False


class ExtenderConfig(Section):
    url_prefix: Annotated[str, AfterValidator(_http_url)] = Field(repr=False)
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: Int32 = 0
    enable_https: bool = Field(default=False, alias="enableHTTPS")
    tls_config: TlsConfig = Field(default_factory=TlsConfig)
    http_timeout: Duration = 5.0
    node_cache_capable: bool = False
    ignorable: bool = False
    managed_resources: list[ManagedResource] = Field(default_factory=list)

    _defaults = field_validator("http_timeout")(_unset_if_empty)

    @property
    def name(self) -> str:
        """The address without credentials or query, fit for messages."""
        parts = urlsplit(self.url_prefix)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def skips_verification(self) -> bool:
        """As in kube-scheduler, `enableHTTPS` without a CA trusts any certificate."""
        tls = self.tls_config
        return tls.insecure or (self.enable_https and not (tls.ca_file or tls.ca_data))


class SchedulerConfig(Section):
    api_version: str = API_VERSION
    kind: Literal["KubeSchedulerConfiguration"] = "KubeSchedulerConfiguration"
    parallelism: Annotated[Int32, Field(gt=0)] = 16
    leader_election: LeaderElection = Field(default_factory=LeaderElection)
    client_connection: ClientConnection = Field(default_factory=ClientConnection)
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    percentage_of_nodes_to_score: Percentage = 0
    pod_initial_backoff_seconds: Annotated[Int32, Field(gt=0)] = 1
    pod_max_backoff_seconds: Int32 = 10
    profiles: list[ProfileConfig] = Field(default_factory=lambda: [ProfileConfig()])
    extenders: list[ExtenderConfig] = Field(default_factory=list)
    delay_cache_until_active: bool = False

    @field_validator("profiles")
    @classmethod
    def _at_least_one(cls, profiles: list[ProfileConfig]) -> list[ProfileConfig]:
        return profiles or [ProfileConfig()]
