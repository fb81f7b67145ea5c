"""Runs a kubeconfig's credential plugin, by the ExecCredential protocol of client.authentication.k8s.io."""

import base64
import json
import math
import os
import shutil
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from scheduler.kube.errors import CredentialsError
from scheduler.kube.kubeconfig import Cluster, Context, Exec

_TIMEOUT_SECONDS = 120.0
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def expires_at(self) -> float:
        """The stated expiry, or that of the certificate if it is sooner."""
        stated = self.expiration_timestamp.timestamp() if self.expiration_timestamp else math.inf
        if not self.client_certificate_data:
            return stated
        from cryptography import x509  # Large, and few plugins give certificates.

        try:
            certificate = x509.load_pem_x509_certificate(self.client_certificate_data.encode())
        except ValueError:
            raise CredentialsError("the credential plugin's certificate is not valid PEM") from None
        return min(stated, certificate.not_valid_after_utc.timestamp())


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: ExecStatus


def run_plugin(plugin: Exec, context: Context, *, ca_file: str | None) -> ExecStatus:
    """The plugin shares Berth's standard error, and its terminal if there is one, so that it can ask for a sign-in."""
    name = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise CredentialsError(f"{name} has interactiveMode Always, but standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(context.cluster, ca_file)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {each.name: each.value or "" for each in plugin.env}
    command = str(context.user_file.parent / plugin.command) if os.sep in plugin.command else plugin.command
    command = shutil.which(command) or command  # Otherwise a PATH in the plugin's `env` would hide it.
    try:
        done = subprocess.run(
            [command, *plugin.args],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise CredentialsError(f"{name} was not found. {' '.join(plugin.install_hint.split())}".strip()) from None
    except OSError as error:
        raise CredentialsError(f"{name} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise CredentialsError(f"{name} gave no answer in {_TIMEOUT_SECONDS:.0f} s") from None
    if done.returncode:
        raise CredentialsError(f"{name} returned {done.returncode}")
    try:
        answer = msgspec.json.decode(done.stdout, type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise CredentialsError(f"cannot decode the output of {name}: {error}") from None
    if answer.api_version != plugin.api_version:
        raise CredentialsError(f"{name} did not answer in the apiVersion {plugin.api_version}")
    status = answer.status
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise CredentialsError(f"{name} gave only one of a certificate and its key")
    if not status.token and not status.client_certificate_data:
        raise CredentialsError(f"{name} gave neither a token nor a certificate")
    return status


def _cluster_info(cluster: Cluster, ca_file: str | None) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": ca_file and base64.b64encode(Path(ca_file).read_bytes()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _CLUSTER_EXTENSION), None)
    return {key: value for key, value in fields.items() if value} | {"config": config}
