"""TLS and SASL. Secrets are read from the environment at the moment of connecting."""

import os
import ssl

from covary.errors import ConfigError
from covary_workers.connectors.kafka.settings import (
    KEY_PASSWORD_VARIABLE,
    PASSWORD_VARIABLE,
    KafkaSettings,
)


class Secret(str):
    """Hides its value in logs: kafka-python logs its whole configuration at debug level."""

    def __repr__(self) -> str:
        return "'...'"


def protocol(settings: KafkaSettings) -> str:
    transport = "SSL" if settings.tls else "PLAINTEXT"
    return transport if settings.sasl == "none" else f"SASL_{transport}"


def password() -> str:
    if not os.environ.get(PASSWORD_VARIABLE):
        raise ConfigError(f"kafka.sasl needs a password in the variable {PASSWORD_VARIABLE}")
    return Secret(os.environ[PASSWORD_VARIABLE])


def key_password() -> str:
    return Secret(os.environ.get(KEY_PASSWORD_VARIABLE, ""))


def tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
    except OSError as error:
        raise ConfigError(
            f"cannot load kafka.tls_ca_file {settings.tls_ca_file}: {error}"
        ) from None
    try:
        if settings.tls_cert_file:
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, key_password)
    except OSError as error:
        raise ConfigError(
            f"cannot load {settings.tls_cert_file} with the key {settings.tls_key_file}: {error}. "
            f"An encrypted key needs its passphrase in {KEY_PASSWORD_VARIABLE}"
        ) from None
    return context
