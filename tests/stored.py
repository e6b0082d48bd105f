"""A job that was stopped at a checkpoint, as a fixture that every later release must restore.

`PYTHONPATH=tests python tests/stored.py WEIRLINE tests/streaming/stored/NAME.tar.gz` makes one. Add a fixture when a
stored format changes, and never replace one that a release has written.
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from helpers import Weirline, clean_env, composite, free_port, step, wait_until, write_rows

TOPIC = "stored"
# Key, time and number. The watermark gets to 47 s, so the last four are in open windows and sessions.
EVENTS = [("a", 1, 1), ("b", 2, 2), ("a", 15, 4), ("a", 41, 8), ("b", 48, 16), ("a", 50, 32), ("c", 57, 64)]


def pipeline():
    schema = {"type": "object", "properties": {"key": "string", "ts": "integer", "n": "integer"}}

    def sums(name, **windowing):
        combine = step("Combine", name, "Time", group_by="key", combine={"n": "sum"}) | {"windowing": windowing}
        return combine, step("WriteToJson", f"Write{name}", name, path=f"{name.lower()}/part")

    return composite(
        step("ReadFromJson", "Read", path="in/*", schema=schema, watch_interval="100ms"),
        step("AssignTimestamps", "Time", "Read", timestamp="ts", max_out_of_order="10s"),
        step("WriteToJson", "Copy", "Time", path="copy/part"),
        step("WriteToKafka", "Send", "Time", bootstrap_servers="${env:BROKER}", topic=TOPIC, format="JSON"),
        *sums("Fixed", type="fixed", size="20s"),
        *sums("Sessions", type="sessions", gap="10s"),
    )


def rows(events):
    return [{"key": key, "ts": ts, "n": n} for key, ts, n in events]


def feed(folder, name, events):
    write_rows(folder / "next", rows(events))
    # A file is known by its time, of which an archive keeps whole seconds.
    os.utime(folder / "next", (1_700_000_000, 1_700_000_000))
    (folder / "next").rename(folder / "in" / name)


def arguments(workers, interval):
    return ["--streaming", "--state-dir", "state", "--workers", str(workers), "--checkpoint-interval", interval]


@contextmanager
def running(weirline, *args):
    command = [weirline.binary, "run", "pipeline.yaml", *args]
    with subprocess.Popen(command, cwd=weirline.cwd, env=weirline.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def make(binary, archive, folder):
    # With no broker, the first checkpoint that has rows for it is the last, and keeps them in a bag.
    weirline = Weirline(binary, folder, clean_env() | {"BROKER": f"127.0.0.1:{free_port()}"})
    weirline.file(pipeline())
    (folder / "in").mkdir()
    feed(folder, "first", EVENTS)
    with running(weirline, *arguments(2, "10s")) as process:
        [copy] = wait_until(lambda: list(folder.glob("copy/part*")), "a checkpoint")
        next(line for line in process.stderr if "stalled" in line)

    # As if it had been killed between the commit and the publishing of this file.
    assert len(copy.read_text().splitlines()) == len(EVENTS), "the checkpoint came too early; try again"
    writer = re.fullmatch(r"part-\w+\.(.*)-00000-of-00001", copy.name)[1]
    [staging] = folder.glob("copy/.weirline-*")
    copy.rename(staging / f"{writer}.00000")
    assert all(any(folder.glob(files)) for files in ["state/runs/*", "state/tables/*.sst", "fixed/part*"])
    with tarfile.open(archive, "w:gz") as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]).resolve(), sys.argv[2], Path(scratch))
