"""What `weirline run` does when it is interrupted, and with what it finds in `--state-dir`."""

import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import chain, files_under, read_rows, s3_env, step


def interrupt(weirline, pipeline, how, *args):
    """Sends a signal once a checkpoint holds some of the input."""
    command = [weirline.binary, "run", weirline.file(pipeline), "--checkpoint-interval", "100ms", *args]
    env = weirline.env | {"RUST_LOG": "info", "TMPDIR": str(weirline.cwd / "tmp")}
    (weirline.cwd / "tmp").mkdir()
    with subprocess.Popen(command, cwd=weirline.cwd, env=env, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if re.search(r"checkpoint committed .*read=\d{5}", line))
        run.send_signal(how)
        # The child shares the pipe, so this also shows that it has gone.
        rest = run.stderr.read()
    assert run.returncode != 0
    return rest


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_same_state_dir_resumes_an_interrupted_run_with_other_threads(weirline, workload, how):
    pipeline = workload.pipeline("out")
    interrupt(weirline, pipeline, how, "--state-dir", "state", "--workers", "2")
    assert list((weirline.cwd / "out").glob("[!.]*")) == []

    weirline.env["RUST_LOG"] = "info"
    printed = weirline.run(pipeline, "--state-dir", "state", "--workers", "3")
    workload.check(weirline.cwd / "out")
    assert sum(map(int, re.findall(r"finished .*read=(\d+)", printed))) < len(workload.events) - 9000
    assert f"{workload.counts(weirline.cwd / 'out')['read']} records read" in printed


def test_an_interrupted_run_without_a_state_dir_leaves_nothing_behind(weirline, workload):
    assert "interrupted" in interrupt(weirline, workload.pipeline("out"), signal.SIGINT)
    assert files_under(weirline.cwd) == ["pipeline.yaml"]


def test_another_pipeline_does_not_replace_an_unfinished_run(weirline, workload):
    interrupt(weirline, workload.pipeline("out"), signal.SIGKILL, "--state-dir", "state")
    assert "unfinished run of another pipeline" in weirline.fail(workload.pipeline("else"), "--state-dir", "state")

    weirline.run(workload.pipeline("out"), "--state-dir", "state")
    workload.check(weirline.cwd / "out")


def test_a_run_that_is_refused_does_not_disturb_the_one_under_way(weirline, workload):
    running = weirline.cwd / "running.yaml"
    running.write_text(workload.pipeline("out"))
    command = [weirline.binary, "run", running, "--state-dir", "state", "--workers", "1"]
    with subprocess.Popen(
        command, cwd=weirline.cwd, env=weirline.env | {"RUST_LOG": "info"}, stderr=subprocess.PIPE
    ) as run:
        next(line for line in run.stderr if b"first record" in line)
        run.send_signal(signal.SIGSTOP)
        refusal = weirline.call("run", weirline.file(workload.pipeline("else")), "--state-dir", "state")
        run.send_signal(signal.SIGCONT)
        # Its log is no longer read, as after `| head`.
        run.stderr.close()
    assert "unfinished run" in refusal.stderr
    assert run.returncode == 0
    workload.check(weirline.cwd / "out")


def numbers(*elements):
    ratio = step("MapToFields", language="python", fields={"n": "12 // element"})
    return chain(step("Create", elements=list(elements)), ratio, step("WriteToJson", path="out"))


def test_a_failed_or_different_run_starts_over_and_the_same_one_does_not(weirline):
    weirline.fail(numbers(0), "--state-dir", "state")
    assert "Succeeded" in weirline.run(numbers(2), "--state-dir", "state")
    assert "Already succeeded" in weirline.run(numbers(2), "--state-dir", "state")
    assert read_rows(weirline.cwd / "out") == [{"n": 6}]
    weirline.run(numbers(3), "--state-dir", "state")
    assert read_rows(weirline.cwd / "out") == [{"n": 4}]


class CarelessStore(BaseHTTPRequestHandler):
    """A mock of an S3 server that ignores If-None-Match. It can only write and list."""

    keys = set()

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.keys.add(self.path.removeprefix("/bucket/"))
        self.answer("")

    def do_GET(self):
        entry = "<Contents><Key>{}</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        self.answer(f"<ListBucketResult>{''.join(map(entry.format, self.keys))}</ListBucketResult>")

    def answer(self, body):
        self.send_response(200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def test_a_store_that_cannot_fence_is_refused(weirline):
    with ThreadingHTTPServer(("127.0.0.1", 0), CarelessStore) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        weirline.env |= s3_env(f"http://127.0.0.1:{server.server_port}")
        message = weirline.fail(numbers(1), "--state-dir", "s3://bucket/state")
        server.shutdown()
    assert "If-None-Match" in message
