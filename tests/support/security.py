"""Certificates, logins and ACLs, and a broker that asks for all three."""

import base64
import datetime
import hashlib
import hmac
import ipaddress
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .broker import Millrace, free_port
from .cli import Tool
from .errors import Error

PLAIN, SHA_256, SHA_512 = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"
DIGESTS = {SHA_256: "sha256", SHA_512: "sha512"}
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
ADMIN = "admin"

TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = 2, 3, 4, 5
MATCH, LITERAL, PREFIXED = 2, 3, 4
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE = range(2, 9)
CLUSTER_ACTION, DESCRIBE_CONFIGS, ALTER_CONFIGS, IDEMPOTENT_WRITE = range(9, 13)
DENY, ALLOW = 2, 3


def password_of(user):
    return f"hunter2-of-{user}"


def login_of(user, module=SCRAM_MODULE):
    return f'{module} required username="{user}" password="{password_of(user)}";'


class Authority:
    def __init__(self, folder, name="authority", parent=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.path = folder / f"{name}.pem"
        constraints = x509.BasicConstraints(True, 0 if parent else 1)
        self.path.write_bytes((parent or self).sign(self.name, self.key, 365, constraints))

    def sign(self, subject, key, days, extension):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            self.name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(days=30),
            now + datetime.timedelta(days=days),
        ).add_extension(extension, critical=False)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def issue(self, name, subject=None, days=90, hosts=("localhost", "127.0.0.1"), password=None):
        """Returns a file with a new key and its certificate, which replaces any of that name."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [
            x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
            for host in hosts
        ]
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password)
        text = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )
        subject = x509.Name.from_rfc4514_string(subject or f"CN={name}")
        draft = self.folder / "draft"
        draft.write_bytes(text + self.sign(subject, key, days, x509.SubjectAlternativeName(names)))
        return draft.replace(self.folder / f"{name}.pem")

    def context(self, identity=None):
        context = ssl.create_default_context(cafile=self.path)
        if identity:
            context.load_cert_chain(identity)
        return context


def encode(data):
    return base64.b64encode(data).decode()


def scram(exchange, digest, user, password):
    """`exchange` sends a token, and returns the reply."""
    hello = f"n={user.replace('=', '=3D').replace(',', '=2C')},r={os.urandom(12).hex()}"
    reply = exchange(f"n,,{hello}".encode())
    if reply.error:
        return reply
    challenge = dict(field.split("=", 1) for field in reply.token.decode().split(","))
    salted = hashlib.pbkdf2_hmac(
        digest, password.encode(), base64.b64decode(challenge["s"]), int(challenge["i"])
    )
    answer = f"c=biws,r={challenge['r']}"
    transcript = f"{hello},{reply.token.decode()},{answer}".encode()
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
    proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    reply = exchange(f"{answer},p={encode(proof)}".encode())
    expected = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
    assert reply.error or reply.token.decode() == f"v={encode(expected)}"
    return reply


def log_in(client, user, password=None, mechanism=SHA_256, version=None):
    """Returns the last reply."""

    def exchange(token):
        return client.call("SaslAuthenticate", version, token=token)

    password = password or password_of(user)
    assert client.call("SaslHandshake", mechanism=mechanism).error == Error.NONE
    if mechanism == PLAIN:
        return exchange(f"\0{user}\0{password}".encode())
    return scram(exchange, DIGESTS[mechanism], user, password)


def acl(user, operation, kind, name="kafka-cluster", **fields):
    return {
        "type": kind,
        "name": name,
        "principal": f"User:{user}",
        "operation": operation,
    } | fields


class Guarded(Millrace):
    """It speaks SASL over TLS and enforces ACLs. Unless told otherwise, one connects as ADMIN."""

    def __init__(self, folder, authority=None, **settings):
        self.authority = authority or Authority(folder / "certificates")
        self.keystore = self.authority.issue(folder.name)
        self.secure_settings = {
            "listener_security_protocol_map": "PLAINTEXT:SASL_SSL",
            "ssl_keystore_location": self.keystore,
            "ssl_truststore_location": self.authority.path,
            "sasl_enabled_mechanisms": f"{PLAIN},{SHA_256},{SHA_512}",
            "sasl_mechanism_inter_broker_protocol": SHA_512,
            "sasl_jaas_config": login_of(ADMIN),
            "authorizer_class_name": AUTHORIZER,
            "super_users": f"User:{ADMIN}",
        }
        super().__init__(folder, **self.secure_settings | settings)
        self.port = free_port()

    def connect(self, user=ADMIN, mechanism=SHA_256, **options):
        client = super().connect(**{"tls": self.authority.context()} | options)
        if user:
            reply = log_in(client, user, mechanism=mechanism)
            assert reply.error == Error.NONE, reply
        return client

    def properties(self, user=ADMIN, mechanism=SHA_512):
        """Returns a file for Java's clients, and for our tools."""
        module = PLAIN_MODULE if mechanism == PLAIN else SCRAM_MODULE
        path = self.folder / f"{user}.properties"
        path.write_text(
            "security.protocol=SASL_SSL\n"
            f"sasl.mechanism={mechanism}\n"
            f"sasl.jaas.config={login_of(user, module)}\n"
            f"ssl.truststore.type=PEM\nssl.truststore.location={self.authority.path}\n"
        )
        return path

    def tool(self, *words, user=ADMIN):
        return Tool(*words, "--command-config", self.properties(user), broker=self)

    def add_user(self, user):
        self.tool("users").run("--set", "--user", user, input=password_of(user).encode())
        return user

    def allow(self, *acls):
        with self.connect() as client:
            results = client.call("CreateAcls", acls=acls).results
        assert [each.error for each in results] == [Error.NONE] * len(acls), results


def form_guarded(form, folder, size=3, **settings):
    cluster = form(0, **settings)
    return cluster.grow(size, kind=Guarded, authority=Authority(folder / "certificates"))
