"""Owns turning an extender's `tlsConfig` into an SSL context."""

import ssl
import tempfile
from pathlib import Path

from scheduler.config import ExtenderConfig, InputError, Place, Problem
from scheduler.config.kube_scheduler import TlsConfig


def ssl_context(config: ExtenderConfig) -> ssl.SSLContext:
    tls = config.tls_config
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    part = "the CA"
    try:
        if config.skips_verification:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca_data or tls.ca_file:
            context.load_verify_locations(cadata=_pem(tls.ca_data, tls.ca_file).decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if tls.cert_data or tls.cert_file:
            part = "the client certificate and its key"
            _load_identity(context, tls)
    except (OSError, ValueError) as error:
        place = Place(f"extender {config.name}", path=("tlsConfig",))
        raise InputError(Problem(place, f"{part} cannot be loaded: {error}")) from None
    return context


def _load_identity(context: ssl.SSLContext, tls: TlsConfig) -> None:
    # With no password given, OpenSSL would ask on the terminal for an encrypted key's.
    if not (tls.cert_data or tls.key_data):
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        return
    # The ssl module takes keys only from files.
    with tempfile.NamedTemporaryFile() as both:
        both.write(_pem(tls.cert_data, tls.cert_file) + b"\n" + _pem(tls.key_data, tls.key_file))
        both.flush()
        context.load_cert_chain(both.name, password="")


def _pem(data: bytes, file: str) -> bytes:
    """Data given inline wins over a file, as in client-go."""
    return data or Path(file).read_bytes()
