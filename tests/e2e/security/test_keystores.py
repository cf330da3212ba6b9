"""Java's keystores and truststores, as keytool and OpenSSL make them."""

import random

import pytest

from support.cli import Tool
from support.client import is_served
from support.commands import run
from support.marks import full
from support.security import Authority

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize, pytest.mark.librdkafka]

STORE_PASSWORD, KEY_PASSWORD = "hunter2-store", "hunter2-k\u00e9y"


class Stores:
    """Makes stores of one kind, for certificates that an intermediate authority has signed."""

    def __init__(self, folder, kind):
        self.folder = folder
        self.kind = kind
        self.root = Authority(folder / "certificates")
        self.authority = Authority(folder / "certificates", "intermediate", parent=self.root)

    def keytool(self, *words):
        # This is how Java wrote PKCS12 before release 17.
        old = ["-J-Dkeystore.pkcs12.legacy"] * (self.kind == "old PKCS12")
        run("keytool", *old, "-noprompt", *words)

    def openssl(self, path, *words):
        old = ["-legacy"] * (self.kind == "old OpenSSL")
        secret = f"pass:{STORE_PASSWORD}"
        run("openssl", "pkcs12", "-export", *old, *words, "-out", path, "-passout", secret)

    def keystore(self, name):
        made, path = self.folder / f"{name}.p12", self.folder / f"{name}.store"
        identity = self.authority.issue(name)
        self.openssl(made, "-in", identity, "-certfile", self.authority.path, "-name", name)
        if "OpenSSL" in self.kind:
            return made.replace(path)
        self.keytool(
            *("-importkeystore", "-srckeystore", made, "-srcstorepass", STORE_PASSWORD),
            *("-destkeystore", path, "-deststoretype", self.kind.split()[-1], "-alias", name),
            *("-deststorepass", STORE_PASSWORD),
            *["-destkeypass", KEY_PASSWORD] * (self.kind == "JKS"),
        )
        return path

    def truststore(self):
        path = self.folder / "trust.store"
        if path.exists():
            return path
        if "OpenSSL" in self.kind:
            self.openssl(path, "-nokeys", "-in", self.root.path)
            return path
        for authority in (Authority(self.folder / "certificates", "unrelated"), self.root):
            self.keytool(
                *("-importcert", "-file", authority.path, "-alias", authority.path.stem),
                *("-keystore", path, "-storetype", self.kind.split()[-1]),
                *("-storepass", STORE_PASSWORD),
            )
        return path

    def settings(self, name):
        return {
            "ssl_keystore_location": self.keystore(name),
            "ssl_keystore_password": STORE_PASSWORD,
            "ssl_key_password": KEY_PASSWORD if self.kind == "JKS" else STORE_PASSWORD,
            "ssl_truststore_location": self.truststore(),
            "ssl_truststore_password": STORE_PASSWORD,
        }


def as_options(settings):
    every = {"security_protocol": "SSL"} | settings
    return [f"--command-property={key.replace('_', '.')}={value}" for key, value in every.items()]


@pytest.fixture(
    params=[
        "OpenSSL",
        "old OpenSSL",
        *(pytest.param(kind, marks=full) for kind in ("PKCS12", "old PKCS12", "JKS")),
    ]
)
def stores(request, tmp_path):
    return Stores(tmp_path, request.param)


@pytest.fixture
def broker(new_broker, stores):
    """It has not been started."""
    return new_broker(
        listener_security_protocol_map="PLAINTEXT:SSL",
        ssl_client_auth="required",
        **stores.settings("broker"),
    )


def test_the_broker_and_both_kinds_of_command_read_stores(broker, stores):
    broker.start()
    options = as_options(stores.settings("client"))
    Tool("topics", *options, broker=broker).run("--create", "--topic", "events")
    Tool("cluster", *options, broker=broker).run()
    assert Tool("topics", *options, broker=broker).lines("--list") == ["events"]
    assert "hunter2" not in broker.log


def test_a_wrong_password_is_named_and_not_shown(broker, stores):
    keys = ["ssl_keystore_password", "ssl_truststore_password"]
    keys += ["ssl_key_password"] * (stores.kind == "JKS")
    right = dict(broker.settings)
    for key in keys:
        wrong = right | {key: "hunter2-wrong"}
        client = {key: value for key, value in wrong.items() if "password" in key or "loc" in key}
        for said in broker.refusal(**wrong), Tool("cluster", *as_options(client)).failure():
            assert f"{key.replace('_', '.')} does not open" in said
            assert "hunter2" not in said


def test_a_truststore_is_not_taken_for_a_keystore(broker, stores):
    assert "no private key" in broker.refusal(ssl_keystore_location=stores.truststore())


def test_a_replaced_store_is_reloaded(broker, stores):
    def serial():
        identity = stores.folder / "identity.pem"
        identity.write_text(
            stores.authority.issue("client").read_text() + stores.authority.path.read_text()
        )
        with broker.connect(tls=stores.root.context(identity)) as client:
            assert is_served(client)
            return client.socket.getpeercert()["serialNumber"]

    broker.start()
    before = serial()
    stores.keystore("next").replace(broker.settings["ssl_keystore_location"])
    broker.wait_for_log("reloaded its certificate")
    assert serial() != before


def test_a_damaged_store_is_refused(stores):
    settings = stores.settings("client")
    path = settings["ssl_keystore_location"]
    whole, rng = path.read_bytes(), random.Random(1)
    for _ in range(10):
        # PKCS12 ends with the parameters of its digest, some of which nothing protects.
        place = rng.randrange(len(whole) - 64)
        flipped = whole[:place] + bytes([whole[place] ^ 0x40]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            assert str(path) in Tool("cluster", *as_options(settings)).failure()


def test_a_store_without_a_mac_is_read(new_broker, tmp_path):
    stores, path = Stores(tmp_path, "OpenSSL"), tmp_path / "bare.p12"
    stores.openssl(path, "-nomac", "-in", stores.root.issue("broker"))
    broker = new_broker(listener_security_protocol_map="PLAINTEXT:SSL", ssl_keystore_location=path)
    assert "cannot be decrypted" in broker.refusal(ssl_keystore_password="wrong")
    broker.start(ssl_keystore_password=STORE_PASSWORD)
    assert is_served(broker.connect(tls=stores.root.context()))
