"""Proxies in front of the store and the broker, which know the steps of committing and publishing.

Before each request is passed on, and again before its answer is, a proxy calls `hook(step, moment, port)`. The step is
None for a request that is no step, and `port` is the caller's. The hook may block. It returns None to let the request
go on, or how it is to fail: `CUT`, or for the store an HTTP status.
"""

import http.client
import http.server
import socket
import socketserver
import struct
import threading
from contextlib import closing, suppress
from urllib.parse import unquote

STORE_STEPS = [
    "run upload",
    "SST upload",
    "table manifest upload",
    "file upload",
    "manifest PUT",
    "manifest listing",
    "file copy",
    "file delete",
    "clean-up",
]
KAFKA_STEPS = ["Kafka records", "Kafka marker", "Kafka commit"]
MOMENTS = BEFORE, AFTER = "before", "after"
# The connection is closed with no answer.
CUT = 0
HOST = "127.0.0.1"


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, relay, target, hook):
        super().__init__((HOST, 0), relay)
        self.target, self.hook, self.port = target, hook, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, client_address):
        # Either side may be killed at any time.
        with suppress(OSError, http.client.HTTPException):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            super().finish_request(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def store_step(method, url, headers, body):
    """The job's store is `state/` in its bucket, and its sinks write to `out/`."""
    if method == "GET":
        return "manifest listing" if "prefix=state/manifests" in url else None
    if method == "DELETE" or url.endswith("?delete"):
        return "clean-up" if "/state/" in url or b">state/" in body else "file delete"
    if method != "PUT":
        return None
    if "x-amz-copy-source" in headers:
        return "file copy"
    uploads = {
        "/out/": "file upload",
        "/state/manifests/": "manifest PUT",
        "/state/runs/": "run upload",
        ".sst": "SST upload",
        ".manifest": "table manifest upload",
    }
    return next((step for part, step in uploads.items() if part in url), None)


class StoreRelay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        step = store_step(self.command, unquote(self.path), self.headers, body)
        if self.fails(step, BEFORE):
            return
        with closing(http.client.HTTPConnection(HOST, self.server.target)) as store:
            # The Host header stays as it is, because it is signed.
            store.request(self.command, self.path, body, dict(self.headers))
            answer = store.getresponse()
            content = answer.read()
        if not self.fails(step, AFTER):
            headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
            self.answer(answer.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def fails(self, step, moment):
        failure = self.server.hook(step, moment, self.client_address[1])
        if failure == CUT:
            raise ConnectionAbortedError
        if failure:
            self.answer(failure, {}, b"")
        return failure

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def kafka_step(request):
    produce, end_transaction = 0, 26
    [key] = struct.unpack_from(">h", request, 4)
    if key == produce:
        return "Kafka marker" if b"weirline-progress-" in request else "Kafka records"
    return "Kafka commit" if key == end_transaction else None


def frames(connection):
    """Kafka's messages, each with its length."""
    with connection.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4:
            yield size + stream.read(int.from_bytes(size))


class KafkaRelay(socketserver.BaseRequestHandler):
    def handle(self):
        self.steps = {}
        with socket.create_connection((HOST, self.server.target)) as self.broker:
            self.broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            answers = threading.Thread(target=self.until_cut, args=[self.relay_answers], daemon=True)
            answers.start()
            self.until_cut(self.relay_requests)
            answers.join()

    def until_cut(self, relay):
        with suppress(OSError):
            relay()
        for connection in self.request, self.broker:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fails(self, step, moment):
        return step and self.server.hook(step, moment, self.client_address[1]) is not None

    def relay_requests(self):
        for request in frames(self.request):
            step = self.steps[request[8:12]] = kafka_step(request)
            if self.fails(step, BEFORE):
                return
            self.broker.sendall(request)

    def relay_answers(self):
        # The broker gives clients its own address, by which they would go round the proxy.
        theirs, ours = (HOST.encode() + port.to_bytes(4) for port in (self.server.target, self.server.port))
        for answer in frames(self.broker):
            if self.fails(self.steps.pop(answer[4:8], None), AFTER):
                return
            self.request.sendall(answer.replace(theirs, ours))
