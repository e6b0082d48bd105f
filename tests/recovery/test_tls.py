"""Only a job's own workers can join it, and only they and the operator can ask how it is doing."""

import json
import socket
import ssl
import struct

import pytest
import trustme

from helpers import wait_until

CONTROL_PORT, EXCHANGE_PORT = 7070, 7071
JOB, OPERATOR = "job.weirline.test", "operator.weirline.dev"


def connect(job, worker, port, identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    job.authority.configure_trust(context)
    if identity:
        context.load_cert_chain(identity / "tls.crt", identity / "tls.key")
    return context.wrap_socket(socket.create_connection((worker.address, port), timeout=60), server_hostname=JOB)


def ask(job, worker, port, identity, request):
    """The first line of the answer, or nothing if the worker hangs up."""
    try:
        with connect(job, worker, port, identity) as stream:
            stream.sendall(request)
            return stream.makefile("rb").readline()
    except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
        return b""


def strangers(job):
    return [None, job.identity("other.weirline.test"), job.identity(JOB, trustme.CA())]


@pytest.fixture
def coordinator(job):
    """Worker 0 of two, which waits for the other."""
    [coordinator] = job.start(job.config(workers=2), 0)
    wait_until((job.folder / "state/coordinator-1.json").exists, "the coordinator to listen")
    return coordinator


def test_a_report_goes_only_to_the_operator_and_the_job_itself(job, coordinator):
    for name in (OPERATOR, JOB):
        report = json.loads(ask(job, coordinator, CONTROL_PORT, job.identity(name), b'"report"\n'))
        assert report["state"] == "starting"
    for stranger in strangers(job):
        assert ask(job, coordinator, CONTROL_PORT, stranger, b'"report"\n') == b""


def test_only_a_worker_of_this_job_and_pod_set_can_join(job, coordinator):
    def join(identity, pod_set=1):
        hello = json.dumps({"join": {"podSet": pod_set, "index": 1}})
        return ask(job, coordinator, CONTROL_PORT, identity, f"{hello}\n".encode())

    for stranger in [*strangers(job), job.identity(OPERATOR)]:
        assert join(stranger) == b""
    assert join(job.identity(JOB), pod_set=2) == b""
    assert join(job.identity(JOB)) != b""


def test_the_exchange_refuses_strangers_and_earlier_attempts(job, coordinator):
    # The test plays worker 1 as far as the exchange, whose port then stays open for it.
    with (
        socket.create_server(("127.0.0.1", 0)) as own_exchange,
        connect(job, coordinator, CONTROL_PORT, job.identity(JOB)) as link,
    ):
        lines = (json.loads(line) for line in link.makefile("rb") if line.strip())
        link.sendall(b'{"join": {"podSet": 1, "index": 1}}\n')
        attempt = next(lines)["Start"]["attempt"]
        link.sendall(json.dumps({"Listening": f"127.0.0.1:{own_exchange.getsockname()[1]}"}).encode() + b"\n")
        assert "Connect" in next(lines)

        callers = [(identity, attempt) for identity in [*strangers(job), job.identity(OPERATOR)]]
        for identity, number in [*callers, (job.identity(JOB), attempt - 1)]:
            assert ask(job, coordinator, EXCHANGE_PORT, identity, struct.pack(">QQ", number, 1)) == b""
        wait_until(lambda: len(coordinator.logged("refused a connection to the exchange")) == 5, "five refusals")


def test_a_worker_does_not_join_the_coordinator_of_another_job(job, coordinator):
    name = "other.weirline.test"
    [worker] = job.start(job.config(workers=2, tls={"dir": str(job.identity(name)), "name": name}), 1)

    wait_until(lambda: "certificate" in str(worker.logged("waiting for the coordinator")), "a refusal")
    assert not coordinator.logged("attempt started")
