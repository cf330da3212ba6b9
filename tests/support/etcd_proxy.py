"""Stands in front of etcd on loopback, and misbehaves on demand as one of its members might."""

import base64
import collections
import contextlib
import json
import select
import socket
import socketserver
import threading
import urllib.parse

from .broker import free_port

HANG = object()
STREAMS = ("/v3/watch", "/v3/lease/keepalive")


def refusal(path, status, code, message):
    """An error as etcd 3.6 spells it."""
    error = {"code": code, "message": message}
    return status, json.dumps({"error": error}) + "\n" if path in STREAMS else json.dumps(error)


def learner(path):
    """Answers as a learner of etcd 3.6.17 does. One of 3.4 says 503, with code 14."""
    if path == "/version":
        return None
    return refusal(path, 400, 9, "etcdserver: rpc not supported for learner")


class Relay(socketserver.StreamRequestHandler):
    """Serves one request on each connection."""

    def handle(self):
        with contextlib.suppress(OSError):
            head = list(iter(lambda: self.rfile.readline().strip(), b""))
            if head:
                self.serve(head)

    def serve(self, head):
        path = head[0].split()[1].decode()
        headers = dict(line.lower().split(b": ", 1) for line in head[1:])
        body = self.rfile.read(int(headers.get(b"content-length", 0)))
        for operation in json.loads(body)["success"] if path == "/v3/kv/txn" else []:
            if "request_put" in operation:
                self.server.before_put(base64.b64decode(operation["request_put"]["value"]))
        answer = self.server.answer(path)
        self.server.calls[path] += 1
        if answer is None:
            self.forward(path, b"\r\n".join([*head, b"Connection: close", b"", body]))
        elif answer is HANG:
            self.rfile.read()
        else:
            status, text = answer
            start = f"HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len(text)}"
            self.wfile.write(f"{start}\r\n\r\n{text}".encode())

    def forward(self, path, request):
        """A stream that is open when the proxy starts to misbehave falls silent."""
        with socket.create_connection(self.server.upstream) as etcd:
            etcd.sendall(request)
            while self.connection not in select.select([etcd, self.connection], [], [])[0]:
                if not (data := etcd.recv(1 << 16)):
                    return
                if self.server.answer(path) is None:
                    self.wfile.write(data)


class EtcdProxy(socketserver.ThreadingTCPServer):
    """
    `answer` maps a path to a status and a text, to HANG, or to None to let etcd answer.
    `before_put` is shown each value that is on its way to etcd, and may hold it back.
    """

    allow_reuse_address = daemon_threads = True

    def __init__(self, etcd, answer=lambda path: None, host="127.0.0.1"):
        super().__init__(("127.0.0.1", free_port()), Relay)
        self.upstream = ("127.0.0.1", urllib.parse.urlsplit(etcd.url).port)
        self.url = f"http://{host}:{self.server_address[1]}"
        self.answer = answer
        self.before_put = lambda value: None
        self.calls = collections.Counter()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
