"""tls: the same loads, with both brokers' only listener on TLS 1.3 and one cipher suite."""

import ssl
import subprocess
from pathlib import Path

from . import throughput
from .brokers import Broker, answers
from .contest import Contest, Runs
from .workloads import Shape

# The one that Kafka and its clients choose when they are left alone.
CIPHER_SUITE = "TLS_AES_256_GCM_SHA384"


class TlsBroker(Broker):
    @property
    def pem(self) -> Path:
        """Its key and its certificate, which it signed itself."""
        return self.folder / "broker.pem"

    @property
    def certificate(self) -> Path:
        return self.folder / "certificate.pem"

    def start(self) -> None:
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -days 365"
        files = ["-keyout", str(self.pem), "-out", str(self.certificate)]
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
        self.pem.write_text(self.pem.read_text() + self.certificate.read_text())
        self.overrides = [
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name=PLAINTEXT",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={self.pem}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={self.certificate}",
            *self.overrides,
        ]
        super().start()

    def client_arguments(self) -> list[str]:
        properties = [
            "security.protocol=SSL",
            f"ssl.ca.location={self.certificate}",
            f"ssl.cipher.suites={CIPHER_SUITE}",
        ]
        return [f"--command-property={each}" for each in properties]

    def answers(self) -> bool:
        return answers(self.port, ssl.create_default_context(cafile=self.certificate))


def run(contest: Contest, shape: Shape) -> Runs:
    return throughput.run(contest, shape, TlsBroker)
