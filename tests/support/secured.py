"""A broker with TLS, SASL SCRAM and the authorizer on. Its plain listener, for the tests' own use, may do anything."""

import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import admin

from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.process import require_program
from tests.support.waiting import free_port, wait_for

_STORE_PASSWORD = "only-for-tests"


class Grant(NamedTuple):
    """One ACL. A name that ends in `*` is a prefix."""

    kind: str
    name: str
    operation: str


def make_certificate(directory: Path, name: str) -> tuple[Path, Path]:
    """A key store and its self-signed PEM certificate, for 127.0.0.1."""
    store, certificate = directory / f"{name}.p12", directory / f"{name}.pem"
    keytool = [require_program("keytool"), "-keystore", store, "-storepass", _STORE_PASSWORD, "-alias", name]
    for action in (
        ["-genkeypair", "-keyalg", "EC", "-dname", f"CN={name}", "-ext", "san=ip:127.0.0.1", "-startdate", "-1d"],
        ["-exportcert", "-rfc", "-file", certificate],
    ):
        subprocess.run([*keytool, *action], check=True, capture_output=True)
    return store, certificate


class SecuredBroker:
    def __init__(self, start_broker: Callable[..., Broker], directory: Path) -> None:
        store, self.certificate = make_certificate(directory, "broker")
        ports = {"SSL": free_port(), "SASL_SSL": free_port()}
        self.tls_address, self.sasl_address = (f"127.0.0.1:{port}" for port in ports.values())
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        properties = {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": str(store),
            "ssl.keystore.password": _STORE_PASSWORD,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "false",
        }
        self.cluster = Cluster(start_broker(properties, listeners=ports).address)

    def add_user(self, name: str, password: str, grants: Iterable[Grant]) -> None:
        """Returns once the broker enforces the grants."""
        client = self.cluster.admin
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        credential = admin.UserScramCredentialUpsertion(name, scram, password.encode())
        client.alter_user_scram_credentials([credential])[name].result(60)
        bindings = {_binding(name, grant) for grant in grants}
        for created in client.create_acls(list(bindings)).values():
            created.result(60)
        anything = admin.ResourceType.ANY, None, admin.ResourcePatternType.ANY
        mine = admin.AclBindingFilter(
            *anything, f"User:{name}", None, admin.AclOperation.ANY, admin.AclPermissionType.ANY
        )
        wait_for(lambda: len(client.describe_acls(mine).result(60)) == len(bindings), "the ACLs to reach the broker")


def _binding(user: str, grant: Grant) -> admin.AclBinding:
    pattern = "PREFIXED" if grant.name.endswith("*") else "LITERAL"
    kind = grant.kind.upper().replace(" ", "_")
    operation = grant.operation.replace("Configs", "_Configs").upper()
    return admin.AclBinding(kind, grant.name.removesuffix("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
