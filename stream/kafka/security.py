"""The `[kafka]` settings, as each of the three clients spells them."""

import ssl
from typing import Any

from state.errors import SettingsError
from stream.config import KafkaSecurity


def for_confluent(security: KafkaSecurity) -> dict[str, Any]:
    settings = {
        "security.protocol": security.protocol,
        "ssl.ca.location": security.ca_file,
        "ssl.certificate.location": security.cert_file,
        "ssl.key.location": security.key_file or security.cert_file,
        "sasl.mechanism": security.username and security.sasl_mechanism,
        "sasl.username": security.username,
        "sasl.password": security.password,
    }
    return {key: value for key, value in settings.items() if value}


def for_kafka_python(security: KafkaSecurity) -> dict[str, Any]:
    return {
        "security_protocol": security.protocol,
        "ssl_context": _tls_context(security),
        "sasl_mechanism": security.sasl_mechanism,
        "sasl_plain_username": security.username,
        "sasl_plain_password": security.password,
    }


def for_faust(security: KafkaSecurity) -> Any:
    """Return the app's `broker_credentials`."""
    import faust  # Slow to import, and only workers need it.

    context = _tls_context(security)
    if security.username:
        return faust.SASLCredentials(
            username=security.username,
            password=security.password,
            mechanism=security.sasl_mechanism,
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)


def _tls_context(security: KafkaSecurity) -> ssl.SSLContext | None:
    if not security.protocol.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=security.ca_file)
        if security.cert_file:
            # With no password given, OpenSSL would wait for one at the terminal.
            context.load_cert_chain(security.cert_file, security.key_file, password="")
    except OSError as error:
        raise SettingsError(
            f"kafka: ca_file, cert_file and key_file must be readable, unencrypted PEM: {error}"
        ) from error
    return context
