"""`weirline serve` as a process, for Beam's suites, the SDK tests and the benchmark."""

import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class JobServer:
    process: psutil.Process
    endpoint: str
    log: Path


@contextmanager
def serve(binary: Path, workers: int, log: Path, env: Mapping[str, str] | None = None) -> Iterator[JobServer]:
    """Serves on a free port until the block ends."""
    command = [str(binary), "serve", "--port=0", f"--workers={workers}"]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not (found := re.search(r"--job_endpoint=(\S+)\s", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"`weirline serve` did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield JobServer(psutil.Process(process.pid), found[1], log)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
