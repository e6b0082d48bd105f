"""What the benchmark's parts share: their input, the measuring of a command, and tables."""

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


@dataclass
class Measure:
    seconds: float = 0
    peak_bytes: int = 0
    # The executable of each process, and its CPU seconds when it was last seen.
    cpu: dict[int, tuple[str, float]] = field(default_factory=dict)

    def sample(self, roots: list[psutil.Process]) -> None:
        resident = 0
        for root in roots:
            with suppress(psutil.NoSuchProcess):
                for process in [root, *root.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess), process.oneshot():
                        resident += process.memory_info().rss
                        # A process that has ended has no executable.
                        if executable := process.exe():
                            self.cpu[process.pid] = executable, sum(process.cpu_times()[:2])
        self.peak_bytes = max(self.peak_bytes, resident)

    def share_of_cpu(self, executable: Path) -> float:
        own = sum(seconds for name, seconds in self.cpu.values() if Path(name) == executable.resolve())
        return own / sum(seconds for _, seconds in self.cpu.values())


def measure(command: list[str | Path], *servers: psutil.Process) -> tuple[Measure, str]:
    """Runs a command. Memory and CPU are those of all its processes and the `servers`', sampled every 50 ms."""
    start, result, done = time.perf_counter(), Measure(), threading.Event()
    process = psutil.Popen(command, env=clean_env(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sample() -> None:
        while not done.wait(0.05):
            result.sample([process, *servers])

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    printed, _ = process.communicate()
    result.seconds = time.perf_counter() - start
    done.set()
    sampler.join()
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
    return f"{result.seconds:.1f} s, {result.peak_bytes / 1e6:,.0f} MB" if result else "no plan"


def spread(name: str, seconds: list[float]) -> list[str]:
    return [name, str(len(seconds)), *(f"{pick(seconds) * 1000:,.0f} ms" for pick in (statistics.median, max))]
