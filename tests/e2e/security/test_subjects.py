"""A certificate names the user that Kafka would see, and its older names still count."""

import random
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.batches import batch
from support.broker import KIB, Millrace
from support.commands import run
from support.errors import Error
from support.programs import QUICK_JVM, SOURCES
from support.security import ALL, AUTHORIZER, DENY, DESCRIBE, TOPIC, Authority, acl

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

BITS, UTF8, NUMERIC, PRINTABLE, T61, IA5, UNIVERSAL, BMP = 3, 12, 18, 19, 20, 22, 28, 30
OID, SEQUENCE, SET = 6, 0x30, 0x31
ENCODINGS = {UTF8: "utf-8", UNIVERSAL: "utf-32-be", BMP: "utf-16-be"}

CN, SERIAL, C, STREET, OU = "2.5.4.3", "2.5.4.5", "2.5.4.6", "2.5.4.9", "2.5.4.11"
EMAIL, UID, DC = "1.2.840.113549.1.9.1", "0.9.2342.19200300.100.1.1", "0.9.2342.19200300.100.1.25"


def der(tag, *contents):
    body = b"".join(contents)
    if len(body) < 0x80:
        return bytes([tag, len(body)]) + body
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8)
    return bytes([tag, 0x80 | len(size)]) + size + body


def oid(text):
    first, second, *rest = map(int, text.split("."))
    body = b""
    for arc in (40 * first + second, *rest):
        shifts = range(max(arc.bit_length() - 1, 0) // 7 * 7, -1, -7)
        body += bytes(arc >> shift & 0x7F | (0x80 if shift else 0) for shift in shifts)
    return der(OID, body)


def attribute(kind, value, tag=UTF8):
    if isinstance(value, str):
        value = value.encode(ENCODINGS.get(tag, "latin-1"))
    return der(SEQUENCE, oid(kind), der(tag, value))


def subject(*parts):
    """The parts are in the certificate's order. One with several attributes is their sum."""
    return der(SEQUENCE, *(der(SET, part) for part in parts))


def issue(authority, name):
    """Returns a file with a key and a certificate. No library would write every subject."""
    key, placeholder = authority.key, x509.Name.from_rfc4514_string("CN=placeholder")
    model = authority.sign(placeholder, key, 1, x509.BasicConstraints(False, None))
    signed = x509.load_pem_x509_certificate(model).tbs_certificate_bytes
    fields = signed[2 + (signed[1] & 0x7F) :]
    signed = der(SEQUENCE, fields.replace(placeholder.public_bytes(), name))
    signature = der(BITS, b"\0", key.sign(signed, ec.ECDSA(hashes.SHA256())))
    certificate = der(SEQUENCE, signed, der(SEQUENCE, oid("1.2.840.10045.4.3.2")), signature)
    key_text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path = authority.folder / "client.pem"
    path.write_text(ssl.DER_cert_to_PEM_cert(certificate) + key_text.decode())
    return path


class Mutual(Millrace):
    """It knows clients by their certificates. By default, one connects as a super user."""

    def __init__(self, folder, authority=None, own_subject=None, **settings):
        self.authority = authority or Authority(folder / "certificates")
        usual = {
            "listener_security_protocol_map": "PLAINTEXT:SSL",
            "ssl_keystore_location": self.authority.issue(folder.name, own_subject),
            "ssl_truststore_location": self.authority.path,
            "ssl_client_auth": "required",
            "authorizer_class_name": AUTHORIZER,
            "super_users": "User:CN=root",
        }
        super().__init__(folder, **usual | settings)

    def connect(self, name=None, **options):
        identity = issue(self.authority, name or subject(attribute(CN, "root")))
        return super().connect(tls=self.authority.context(identity), **options)

    def add_acls(self, *acls):
        results = self.connect().call("CreateAcls", acls=acls).results
        assert [each.error for each in results] == [Error.NONE] * len(acls), results

    def sees(self, name, *topics):
        """Those of the topics that the subject may describe. They need not exist."""
        with self.connect(name) as client:
            reply = client.call("Metadata", topics=[{"name": each} for each in topics])
        return {
            each.name for each in reply.topics if each.error != Error.TOPIC_AUTHORIZATION_FAILED
        }


@pytest.fixture
def mutual(new_broker):
    return lambda **settings: new_broker(
        Mutual, auto_create_topics_enable="false", **settings
    ).start()


def allow(user, topic):
    return acl(user, DESCRIBE, TOPIC, topic)


def deny(user, topic):
    """Everyone else is allowed."""
    return allow("*", topic), acl(user, DESCRIBE, TOPIC, topic, permission=DENY)


# As Java 17.0.21 and 25.0.2 write them.
JAVA_NAMES = [
    (subject(attribute(CN, "a"), attribute(EMAIL, "a@b", IA5)), f"{EMAIL}=#1603614062,CN=a"),
    (subject(attribute(SERIAL, "42", PRINTABLE)), f"{SERIAL}=#13023432"),
    (subject(attribute(C, "DE", PRINTABLE), attribute(STREET, "Weg 1")), "STREET=Weg 1,C=DE"),
    (subject(attribute(DC, "org", IA5), attribute(UID, "u")), "UID=u,DC=org"),
    (subject(attribute("2.999.70000", "x")), "2.999.70000=#0c0178"),
    (subject(attribute(C, "x"), attribute(CN, "a") + attribute(OU, "b")), "CN=a+OU=b,C=x"),
    (subject(attribute(CN, 'a"#+,;<=>\\/')), r"CN=a\"\#\+\,\;\<\=\>\\/"),
    (subject(attribute(CN, "  a b  ")), r"CN=\ \ a b\ \ "),
    (subject(attribute(CN, "\ra\0\n\r")), "CN=\\\ra\\00\n\\\r"),
    (subject(attribute(CN, "Zoë 漢 😀")), "CN=Zoë 漢 😀"),
    (subject(attribute(CN, "Müller", T61)), "CN=Müller"),
    (subject(attribute(CN, "漢é", BMP)), "CN=漢é"),
    (subject(attribute(CN, "a", UNIVERSAL)), "CN=#1c0400000061"),
    (subject(attribute(CN, "12", NUMERIC)), "CN=#12023132"),
    (subject(attribute(CN, ""), attribute(OU, "x")), "OU=x,CN="),
]

WEB = subject(attribute(CN, "web"), attribute(EMAIL, "w@x", IA5))
WEB_IN_JAVA, WEB_IN_OPENSSL = f"{EMAIL}=#1603774078,CN=web", "emailAddress=w@x,CN=web"
either_spelling = pytest.mark.parametrize("user", [WEB_IN_JAVA, WEB_IN_OPENSSL])


def test_a_subject_is_spelt_as_java_spells_it(mutual):
    broker = mutual()
    for name, text in JAVA_NAMES:
        assert not broker.sees(name, "logs")
        logged = text.replace("\r", r"\x0d").replace("\n", r"\x0a")
        assert f" User:{logged} is not allowed" in broker.log


@either_spelling
def test_acls_and_quotas_apply_in_either_spelling(mutual, user):
    broker = mutual()
    root = broker.connect()
    topic = root.create("logs")
    broker.add_acls(acl(user, ALL, TOPIC, topic), *deny(user, "secret"))
    broker.add_acls(allow(WEB_IN_JAVA, "secret"), allow(WEB_IN_OPENSSL, "secret"))
    assert broker.sees(WEB, topic, "secret", "other") == {topic}

    for entity, rate in ((None, 1e9), (user, 100)):
        change = {"key": "producer_byte_rate", "value": rate, "remove": False}
        entry = {"entity": [{"type": "user", "name": entity}], "changes": [change]}
        assert root.call("AlterClientQuotas", entries=[entry]).entries[0].error == Error.NONE
    client = broker.connect(WEB)
    client.append(topic, bytes(100 * KIB))
    assert "producer_byte_rate" in broker.connect(WEB).produce(topic, batch(b"x")).message


@either_spelling
def test_a_super_user_may_be_in_either_spelling(mutual, user):
    assert mutual(super_users=f"User:{user}").sees(WEB, "logs")


def test_the_lossy_spelling_of_older_java_denies_but_never_allows(mutual):
    broker, lossy = mutual(), "CN=M\ufffdller"
    broker.add_acls(allow(lossy, "logs"), *deny(lossy, "secret"), allow("*", "open"))
    name = subject(attribute(CN, "Müller", T61))
    assert broker.sees(name, "logs", "secret", "open") == {"open"}


@pytest.mark.parametrize("pattern", ["emailAddress=.*", "1.2.840.113549.1.9.1=#.*"])
def test_the_first_rule_that_matches_either_spelling_gives_the_rights(mutual, pattern):
    broker = mutual(
        ssl_principal_mapping_rules=f"RULE:{pattern}/guest/,RULE:.*,CN=(.*)/$1/,DEFAULT"
    )
    broker.add_acls(allow("guest", "open"), allow("web", "own"), *deny("web", "secret"))
    assert broker.sees(WEB, "open", "own", "secret") == {"open"}
    had_rights_before = "email" not in pattern
    assert ("no longer has the rights of User:web" in broker.log) == had_rights_before


def test_a_value_cannot_pass_for_another_attribute(mutual):
    broker = mutual(ssl_principal_mapping_rules="RULE:^.*CN=([a-z]*).*$/CN=$1/")
    broker.add_acls(allow("CN=web", "own"))
    name = subject(attribute(OU, "CN=root"), attribute(CN, "web"))
    assert broker.sees(name, "own", "secret") == {"own"}
    assert "no longer has the rights of User:CN=root" in broker.log


@pytest.mark.parametrize(
    ("rule", "in_java", "formerly"),
    [
        ("OU=(.*)/$1/L", "émile groß", "Émile groß"),
        ("OU=(.*)/$1/U", "ÉMILE GROSS", "ÉMILE GROß"),
        ("OU=..(.*)/$1/", "ile Groß", "mile Groß"),
    ],
)
def test_rules_work_on_characters_as_in_java(mutual, rule, in_java, formerly):
    broker = mutual(ssl_principal_mapping_rules=f"RULE:{rule},DEFAULT")
    broker.add_acls(allow(in_java, "new"), allow(formerly, "old"))
    assert broker.sees(subject(attribute(OU, "Émile Groß")), "new", "old", "no") == {"new", "old"}


def test_brokers_whose_rule_has_the_former_spelling_still_replicate(form, tmp_path):
    cluster = form(0, ssl_principal_mapping_rules="RULE:street=.*/broker/,RULE:CN=root/CN=root/")
    cluster.grow(2, kind=Mutual, authority=Authority(tmp_path / "ca"), own_subject="STREET=Weg")
    cluster.await_whole(cluster.create("logs"), replicas=2)
    cluster.append("logs", b"copied")
    assert cluster.values("logs") == [b"copied"]


def random_attribute(dice):
    """Returns it, and whether every release of Java spells it alike."""
    kinds = [f"2.5.4.{number}" for number in range(3, 55)] + [EMAIL, "1.3.6.1.4.1.311.60.2.1.3"]
    kind = dice.choice(dice.choice([kinds, [CN, C, STREET, OU, UID, DC, "2.5.4.7", "2.5.4.8"]]))
    tag = dice.choice([UTF8, UTF8, PRINTABLE, IA5, T61, BMP, UNIVERSAL, NUMERIC, BITS])
    alphabet = "ab1 \0\"#+,;<=>\\/@'" + "é\xa0\xa9\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xff"
    alphabet += {UTF8: "漢😀", UNIVERSAL: "漢😀", BMP: "漢쎩"}.get(tag, "")
    text = "".join(dice.choices(alphabet, k=dice.randrange(7)))
    if tag == BITS:
        text = "\0" + text
    return attribute(kind, text, tag), tag == UTF8 or (tag != BMP and text.isascii())


@pytest.mark.full
def test_generated_subjects_are_spelt_as_by_the_installed_java(mutual):
    broker, dice = mutual(), random.Random(13)
    cases = [(subject(attribute(CN, "é", T61)), False)]
    for _ in range(400):
        parts = [
            sorted(random_attribute(dice) for _ in range(dice.choice([1, 1, 1, 2, 3])))
            for _ in range(dice.randint(1, 3))
        ]
        name = subject(*(b"".join(each for each, _ in part) for part in parts))
        cases.append((name, all(is_alike for part in parts for _, is_alike in part)))
    files = [issue(broker.authority, name).read_text() for name, _ in cases]
    certificates = "".join(text[: text.index("-----BEGIN PRIVATE")] for text in files)
    lines = run("java", *QUICK_JVM, SOURCES / "java/Subjects.java", input=certificates.encode())
    users = [bytes.fromhex(line).decode() for line in lines.decode().splitlines()]
    java_is_current = users[0] == "CN=é"

    broker.add_acls(*(allow(user, f"allowed-{number}") for number, user in enumerate(users)))
    broker.add_acls(*(one for n, user in enumerate(users) for one in deny(user, f"denied-{n}")))
    for number, ((name, is_alike), user) in enumerate(zip(cases, users, strict=True)):
        allowed, denied = f"allowed-{number}", f"denied-{number}"
        seen = broker.sees(name, allowed, denied)
        assert denied not in seen, user
        assert allowed in seen or not (is_alike or java_is_current), user
