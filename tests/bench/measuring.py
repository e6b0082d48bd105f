"""What the benchmark's parts share: their input, the measuring of a command, and tables."""

import math
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from helpers import clean_env

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ["WEIRLINE_CACHE"])
BIN_DIR = Path(os.environ["WEIRLINE_BIN_DIR"]).resolve()
# A command that may be stopped is, once it leaves the machine less memory than this.
SPARE_BYTES = psutil.virtual_memory().total // 8


@dataclass
class Measure:
    seconds: float = 0
    peak_bytes: int = 0
    checkpoints: int = 0
    # Of a command that was stopped, both figures are lower bounds.
    was_stopped: bool = False
    # The executable of each process, and its CPU seconds when it was last seen.
    cpu: dict[int, tuple[str, float]] = field(default_factory=dict)

    def sample(self, roots: list[psutil.Process]) -> None:
        resident = 0
        for process in family(roots):
            with suppress(psutil.NoSuchProcess), process.oneshot():
                resident += process.memory_info().rss
                # A process that has ended has no executable.
                if executable := process.exe():
                    self.cpu[process.pid] = executable, sum(process.cpu_times()[:2])
        self.peak_bytes = max(self.peak_bytes, resident)

    def share_of_cpu(self, executable: Path) -> float:
        own = sum(seconds for name, seconds in self.cpu.values() if Path(name) == executable.resolve())
        return own / sum(seconds for _, seconds in self.cpu.values())


def family(roots: list[psutil.Process]) -> list[psutil.Process]:
    members = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            members += [root, *root.children(recursive=True)]
    return members


def kill(roots: list[psutil.Process]) -> None:
    for process in family(roots):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def measure(
    command: list[str | Path], *servers: psutil.Process, every: float = 0.05, limit: float = math.inf
) -> tuple[Measure, str]:
    """Runs a command. Memory and CPU are those of all its processes and the `servers`', sampled `every` so often.

    With a `limit`, they are all stopped after that many seconds, or before they exhaust the machine's memory.
    """
    start, result, done = time.perf_counter(), Measure(), threading.Event()
    process = psutil.Popen(command, env=clean_env(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sample() -> None:
        while not done.wait(every):
            result.sample([process, *servers])
            result.seconds = time.perf_counter() - start
            if limit < math.inf and (result.seconds > limit or psutil.virtual_memory().available < SPARE_BYTES):
                result.was_stopped = True
                kill([process, *servers])
                return

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    printed, _ = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    sampler.join()
    if result.was_stopped:
        return result, printed
    result.seconds = seconds
    if process.returncode != 0:
        sys.exit(f"{command} failed:\n{printed}")
    return result, printed


def input_of(name: str, count: int, make: Callable[[Path, int], None]) -> Path:
    """A folder that is made once and kept, and read here so that the first engine too finds it in memory."""
    folder = CACHE / f"{name}-{count}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        make(partial, count)
        partial.rename(folder)
    for path in folder.iterdir():
        with path.open("rb") as source, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(source, nowhere)
    return folder


def table(header: list[str], rows: list[list[str]]) -> None:
    print("", *("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), sep="\n", flush=True)


def cell(result: Measure | None) -> str:
    if result is None:
        return "no plan"
    if result.was_stopped:
        return f"over {math.floor(result.seconds * 10) / 10} s, over {result.peak_bytes // 10**6:,} MB"
    return f"{result.seconds:.1f} s, {result.peak_bytes / 1e6:,.0f} MB"


def spread(name: str, seconds: list[float]) -> list[str]:
    return [name, str(len(seconds)), *(f"{pick(seconds) * 1000:,.0f} ms" for pick in (statistics.median, max))]
