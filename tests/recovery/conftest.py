"""A batch job on several workers, and its right answer."""

import json
import random
import sys
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from helpers import bag, composite, files_under, marker, read_rows, step, wait_until, window
from workers import Job

EVENTS = 200_000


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
        return {"read": EVENTS + len(self.broken), "written": written, "errors": len(self.broken), "late": 0}


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    return Workload(tmp_path_factory.mktemp("events"))


class BatchJob(Job):
    def __init__(self, weirline, workload):
        self.workload, self.out = workload, weirline.cwd / "out"
        super().__init__(weirline, {"yaml": workload.pipeline(self.out)})

    def wait_for_progress(self, coordinator):
        """Returns once a checkpoint holds some of the input, but not all."""
        committed = wait_until(
            lambda: [entry for entry in coordinator.logged("checkpoint committed") if entry["read"] > EVENTS // 10],
            "a checkpoint",
            every=0.01,
        )
        assert committed[-1]["read"] < EVENTS, "the job is too quick for this test"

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
    with BatchJob(weirline, workload) as job:
        yield job
