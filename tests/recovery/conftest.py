"""Jobs of several `weirline worker` processes on one machine, each on a loopback address of its own."""

import itertools
import json
import random
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime

import psutil
import pytest
import trustme

from helpers import bag, composite, files_under, marker, read_rows, step, wait_until, window

EVENTS = 200_000
JOB_NAME = "job.weirline.test"


class Workload:
    """A pipeline with every kind of state, and its right answer worked out in plain Python."""

    def __init__(self, folder):
        draw = random.Random(1)
        self.events = [
            {"n": n, "at": n // 10 + draw.randrange(50), "user": f"u{int(draw.random() ** 2 * 3000)}", "cents": n % 97}
            for n in range(EVENTS)
        ]
        lines = [json.dumps(event) for event in self.events]
        self.broken = [f'{{"n": broken-{n}' for n in range(0, EVENTS, 1000)]
        for n, line in enumerate(self.broken):
            lines.insert(n * 1000, line)
        (folder / "events-0.json").write_text("\n".join(lines[:50_000]) + "\n")
        (folder / "events-1.json").write_text("\n".join(lines[50_000:]) + "\n")
        self.input = str(folder / "events-*.json")

    def pipeline(self, out):
        totals = {"views": {"fn": "count", "value": "n"}, "cents": {"fn": "sum", "value": "cents"}}
        return composite(
            step("ReadFromJson", "Read", path=self.input, error_handling={"output": "bad"}),
            step("WriteToJson", "Copy", "Read", path=f"{out}/copy"),
            step("WriteToJson", "Broken", "Read.bad", path=f"{out}/broken"),
            step("AssignTimestamps", "Time", "Read", timestamp="at"),
            window(type="sessions", gap=300) | {"name": "Sessions", "input": "Time"},
            step("Combine", "BySession", "Sessions", group_by="user", combine=totals),
            window(type="global") | {"name": "Unwindow", "input": "BySession"},
            step("WriteToJson", "WriteSessions", "Unwindow", path=f"{out}/sessions"),
            window(type="sliding", size=4000, period=2000) | {"name": "Sliding", "input": "Time"},
            step("Combine", "ByWindow", "Sliding", group_by="user", combine=totals),
            step("WriteToJson", "WriteWindows", "ByWindow", path=f"{out}/windows"),
        )

    def check(self, out):
        assert sorted(read_rows(out / "copy"), key=lambda row: row["n"]) == self.events
        assert sorted(row["element"] for row in read_rows(out / "broken")) == sorted(self.broken)

        sessions, latest, windows = [], {}, defaultdict(list)
        for event in sorted(self.events, key=lambda event: event["at"]):
            session = latest.get(event["user"])
            if not session or event["at"] - session[-1]["at"] >= 300:
                session = latest[event["user"]] = []
                sessions.append(session)
            session.append(event)
            for start in (event["at"] // 2000 * 2000, event["at"] // 2000 * 2000 - 2000):
                windows[datetime.fromtimestamp(start, UTC).strftime("%FT%T"), event["user"]].append(event)

        def total(events):
            return {"user": events[0]["user"], "views": len(events), "cents": sum(event["cents"] for event in events)}

        assert bag(read_rows(out / "sessions")) == bag(map(total, sessions))
        assert marker(out / "windows").exists()
        written = [
            json.loads(line) | {"start": file.name.removeprefix("windows-")[:19]}
            for file in out.glob("windows*")
            for line in file.read_text().splitlines()
        ]
        assert bag(written) == bag(total(events) | {"start": start} for (start, _), events in windows.items())
        assert [name for name in files_under(out) if "/" in name] == [], "staged files are left behind"

    def counts(self, out):
        written = sum(len(file.read_text().splitlines()) for file in out.glob("[a-z]*"))
        return {"read": EVENTS + len(self.broken), "written": written, "errors": len(self.broken)}


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    return Workload(tmp_path_factory.mktemp("events"))


class Worker:
    def __init__(self, job, config, index):
        self.address = f"{job.subnet}.{next(job.hosts)}"
        self.log_file = job.folder / f"{self.address}.log"
        self.report_file = job.folder / f"{self.address}.report"
        command = [job.weirline.binary, "worker", "--config", config, "--index", str(index)]
        command += ["--address", self.address, "--termination-log", self.report_file]
        with self.log_file.open("w") as log:
            self.process = psutil.Popen(command, env=job.weirline.env, stderr=log, stdin=subprocess.DEVNULL)

    def logged(self, message):
        """The fields of each log entry with this message."""
        lines = self.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line)["fields"] for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["message"].startswith(message)]

    def wait_for_progress(self):
        """Returns once a checkpoint holds some of the input, but not all."""
        committed = wait_until(
            lambda: [entry for entry in self.logged("checkpoint committed") if entry["read"] > EVENTS // 10],
            "a checkpoint",
            every=0.01,
        )
        assert committed[-1]["read"] < EVENTS, "the job is too quick for this test"

    def child(self):
        return wait_until(self.process.children, "the attempt's process", every=0.01)[0]

    def family(self):
        """The supervisor and its child, as a container holds them."""
        return [self.process, *self.process.children()] if self.process.poll() is None else []

    def kill(self):
        for process in self.family():
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue
        self.process.wait()

    def report(self):
        assert self.process.wait(240) == 0, self.log_file.read_text()
        return json.loads(self.report_file.read_text())


class Job:
    def __init__(self, weirline, workload):
        self.weirline, self.workload, self.folder = weirline, workload, weirline.cwd
        self.out, self.storage = self.folder / "out", str(self.folder / "state")
        self.subnet = f"127.{random.SystemRandom().randrange(1, 255)}.{random.SystemRandom().randrange(256)}"
        self.hosts = itertools.count(1)
        self.authority = trustme.CA()
        self.workers = []

    def identity(self, name, authority=None):
        """A folder like the job's Secret. It trusts the job's authority, whichever has signed it."""
        folder = self.folder / f"tls-{next(self.hosts)}"
        folder.mkdir()
        certificate = (authority or self.authority).issue_cert(name)
        self.authority.cert_pem.write_to_path(folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        certificate.private_key_pem.write_to_path(folder / "tls.key")
        return folder

    def config(self, workers, threads=1, pod_set=1, **overrides):
        path = self.folder / f"config-{next(self.hosts)}.json"
        config = {
            "pipeline": {"yaml": self.workload.pipeline(self.out)},
            "parameters": {},
            "storageUrl": self.storage,
            "podSet": pod_set,
            "workers": workers,
            "threads": threads,
            "checkpointInterval": "100ms",
            "mounts": [{"path": str(self.folder), "durable": True}],
            "tls": {"dir": str(self.identity(JOB_NAME)), "name": JOB_NAME},
        }
        path.write_text(json.dumps(config | overrides))
        return path

    def start(self, config, *indexes):
        started = [Worker(self, config, index) for index in indexes]
        self.workers += started
        return started

    def check(self, coordinator):
        """Waits for the job's end, and demands exact output and counts. Returns its report."""
        report = coordinator.report()
        assert report["state"] == "succeeded", report
        self.workload.check(self.out)
        assert report["records"] == self.workload.counts(self.out)
        return report


@pytest.fixture
def job(weirline, workload, unavailable):
    if sys.platform != "linux":
        unavailable("workers on one machine need Linux, where all of 127.0.0.0/8 is loopback")
    job = Job(weirline, workload)
    yield job
    for worker in job.workers:
        worker.kill()
