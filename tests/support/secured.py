"""A broker with TLS, SASL, ACLs and a topic policy. Its plain listener, for the tests' own use, may do anything."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import pytest
from confluent_kafka import admin

from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.java import NEWEST, BrokerUnavailableError, resolve_jars, run
from tests.support.process import require_program
from tests.support.waiting import free_port, wait_for

CERTIFIED_USER = "CN=client"


class Grant(NamedTuple):
    """One ACL. A name that ends in `*` is a prefix."""

    kind: str
    name: str
    operation: str


def make_certificate(directory: Path, name: str) -> tuple[Path, Path]:
    """Returns a private key and its self-signed certificate for CN=`name` at 127.0.0.1, as PEM files."""
    key, certificate = directory / f"{name}.key", directory / f"{name}.pem"
    run(
        *(require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
        *("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    return key, certificate


class SecuredBroker:
    """Trusts one client certificate, and any unsigned token. Its topic policy is in ManagedPolicy.java."""

    def __init__(self, start_broker: Callable[..., Broker], directory: Path) -> None:
        key, self.certificate = make_certificate(directory, "broker")
        self.client_key, self.client_certificate = make_certificate(directory, CERTIFIED_USER.removeprefix("CN="))
        key_store = directory / "key-store.pem"
        key_store.write_text(key.read_text() + self.certificate.read_text())
        ports = {"SSL": free_port(), "SASL_SSL": free_port()}
        self.tls_address, self.sasl_address = (f"127.0.0.1:{port}" for port in ports.values())
        modules = "org.apache.kafka.common.security"
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(key_store),
            "listener.name.ssl.ssl.truststore.type": "PEM",
            "listener.name.ssl.ssl.truststore.location": str(self.client_certificate),
            "listener.name.ssl.ssl.client.auth": "requested",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            # Or a session outlives its token.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "false",
            "group.max.session.timeout.ms": "60000",
            "create.topic.policy.class.name": "ManagedPolicy",
        }
        broker = start_broker(properties, listeners=ports, version=NEWEST, plugins=_compile_policy(directory))
        self.cluster = Cluster(broker.address)

    def add_user(self, name: str, password: str, grants: Iterable[Grant]) -> None:
        """Adds a SCRAM user, and returns once the broker enforces the grants."""
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        credential = admin.UserScramCredentialUpsertion(name, scram, password.encode())
        self.cluster.admin.alter_user_scram_credentials([credential])[name].result(60)
        self.grant(name, grants)

    def grant(self, name: str, grants: Iterable[Grant]) -> None:
        """For a user who has no ACLs yet. Returns once the broker enforces them."""
        client = self.cluster.admin
        bindings = {_binding(name, grant) for grant in grants}
        for created in client.create_acls(list(bindings)).values():
            created.result(60)
        anything = admin.ResourceType.ANY, None, admin.ResourcePatternType.ANY
        mine = admin.AclBindingFilter(
            *anything, f"User:{name}", None, admin.AclOperation.ANY, admin.AclPermissionType.ANY
        )
        wait_for(lambda: len(client.describe_acls(mine).result(60)) == len(bindings), "the ACLs to reach the broker")


def _compile_policy(directory: Path) -> Path:
    try:
        jars = resolve_jars(NEWEST)
    except BrokerUnavailableError as error:
        pytest.skip(str(error))
    source = Path(__file__).with_name("ManagedPolicy.java")
    run(require_program("javac"), "-proc:none", "-cp", f"{jars}/*", "-d", directory, source)
    return directory


def _binding(user: str, grant: Grant) -> admin.AclBinding:
    pattern = "PREFIXED" if grant.name.endswith("*") else "LITERAL"
    kind = grant.kind.upper().replace(" ", "_")
    operation = grant.operation.replace("Configs", "_Configs").upper()
    return admin.AclBinding(kind, grant.name.removesuffix("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
