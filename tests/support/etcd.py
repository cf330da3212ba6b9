"""Runs a member of etcd, by default the only one, as a child process."""

import json
import os
import subprocess

from .broker import free_port
from .commands import run
from .waiting import PATIENCE_S, wait_until


class Etcd:
    def __init__(self, folder, host="127.0.0.1"):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data = folder / "data"
        self.url = f"http://{host}:{free_port()}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.members = [self]
        self.flags = ["--heartbeat-interval=10", "--election-timeout=100"]
        self.client_flags = []
        self.process = None

    def identity(self):
        """The flags that identify this member, for both etcd and `etcdctl snapshot restore`."""
        members = ",".join(f"{each.folder.name}={each.peer_url}" for each in self.members)
        flags = [f"--name={self.folder.name}", f"--data-dir={self.data}"]
        return [
            *flags,
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={members}",
        ]

    def spawn(self):
        urls = [f"--{use}-client-urls={self.url}" for use in ("listen", "advertise")]
        command = ["etcd", *self.identity(), f"--listen-peer-urls={self.peer_url}", *urls]
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen([*command, *self.flags], stdout=log, stderr=log)

    def is_serving(self):
        log = (self.folder / "log").read_text()
        assert self.process.poll() is None, log
        return "ready to serve client requests" in log

    def start(self):
        self.spawn()
        wait_until(self.is_serving, "etcd")
        return self

    def join_as_learner(self, voter):
        voter.control(
            "member", "add", self.folder.name, "--learner", f"--peer-urls={self.peer_url}"
        )
        self.members = [*voter.members, self]
        self.flags.append("--initial-cluster-state=existing")
        return self.start()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE_S)
        self.process = None

    def control(self, *words, **options):
        command = ["etcdctl", f"--endpoints={self.url}", *self.client_flags, *words]
        return run(*command, env=os.environ | {"ETCDCTL_API": "3"}, **options).decode()

    def revision(self):
        return json.loads(self.control("get", "-", "-w", "json"))["header"]["revision"]

    def secure(self):
        """Makes it demand TLS and a client's certificate, and returns the files of one."""
        authority = certify(self.folder, "authority", "/CN=authority")
        signed = ["-CA", authority[0], "-CAkey", authority[1], "-addext"]
        signed += ["subjectAltName=IP:127.0.0.1"]
        # etcd's gateway refuses a certificate with a common name once passwords are on.
        server = certify(self.folder, "server", "/O=server", *signed)
        client = certify(self.folder, "client", "/O=client", *signed)
        self.url = self.url.replace("http:", "https:")
        self.flags += [f"--cert-file={server[0]}", f"--key-file={server[1]}"]
        self.flags += ["--client-cert-auth", f"--trusted-ca-file={authority[0]}"]
        self.client_flags += [f"--cacert={authority[0]}", f"--cert={client[0]}"]
        self.client_flags += [f"--key={client[1]}"]
        return authority[0], *client

    def add_user(self, name, password, prefix):
        """Makes a user who may touch only the keys under a prefix."""
        self.control("user", "add", "root:root")
        self.control("user", "add", f"{name}:{password}")
        self.control("role", "add", name)
        self.control("role", "grant-permission", name, "--prefix", "readwrite", prefix)
        self.control("user", "grant-role", name, name)
        return self

    def enable_passwords(self):
        self.control("auth", "enable")
        self.client_flags.append("--user=root:root")

    def disable_passwords(self):
        self.control("auth", "disable")
        self.client_flags.remove("--user=root:root")


def certify(folder, name, subject, *options):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", key]
    run("openssl", "req", "-x509", *new_key, "-subj", subject, "-out", certificate, *options)
    return certificate, key
