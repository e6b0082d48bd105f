"""Measures Weirline, and prints Markdown tables. Run it through `make bench`, on a quiet machine."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TextIO

import psutil

import clickstream
import kube
from helpers import EXAMPLES, ROOT, Row, clean_env, shards, wait_until

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ["WEIRLINE_CACHE"])
BIN_DIR = Path(os.environ["WEIRLINE_BIN_DIR"]).resolve()
FLINK_MODES = {"Flink streaming": "STREAMING", "Flink batch": "BATCH"}
ENGINES = ["Weirline", *FLINK_MODES, "DuckDB"]
# Flink's batch planner has no plan for session windows.
NO_PLAN = {("sessions", "Flink batch")}


@dataclass
class Measure:
    seconds: float
    peak_bytes: int


def table(header: list[str], rows: list[list[str]]) -> None:
    print("", *("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), sep="\n", flush=True)


def resident_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total


def measure(command: list[str | Path]) -> tuple[Measure, str]:
    """Runs a command. Its memory is the resident memory of all its processes together, sampled every 50 ms."""
    start, peak, done = time.perf_counter(), 0, threading.Event()
    process = psutil.Popen(command, env=clean_env(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, resident_bytes(process))

    threading.Thread(target=sample, daemon=True).start()
    printed, _ = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    if process.returncode != 0:
        sys.exit(f"{command} failed:\n{printed}")
    return Measure(seconds, peak), printed


def run_query(engine: str, query: str, events: Path) -> Measure:
    """Runs one query on one engine, and checks its output."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        out = Path(scratch, "out")
        if engine == "Weirline":
            parameters = ["--param", f"input={events}/events-*.jsonl", "--param", f"output={out}"]
            result, _ = measure([BIN_DIR / "weirline", "run", clickstream.PIPELINES / f"{query}.yaml", *parameters])
            output = shards(out)
        elif engine == "DuckDB":
            result, _ = measure([sys.executable, HERE / "clickstream.py", query, events, out])
            output = [out]
        else:
            java = ["java", f"-Djava.io.tmpdir={scratch}", "-cp", f"{CACHE}/flink/pyflink/lib/*"]
            result, printed = measure([*java, HERE / "FlinkClickstream.java", query, FLINK_MODES[engine], events, out])
            # In Flink's favour, its time leaves out the JVM's start.
            result.seconds = float(re.findall(r"job seconds: (\S+)", printed)[0])
            output = list(out.glob("part-*"))
        clickstream.check(query, events, output)
    print(f"{query} on {engine}: {cell(result)}", file=sys.stderr)
    return result


def cell(result: Measure | None) -> str:
    return f"{result.seconds:.1f} s, {result.peak_bytes / 1e6:,.0f} MB" if result else "no plan"


def input_of(count: int) -> Path:
    """The events, which are made once and kept, and read here so that the first engine too finds them in memory."""
    folder = CACHE / f"clickstream-{count}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        clickstream.make(partial, count)
        partial.rename(folder)
    for path in folder.iterdir():
        with path.open("rb") as source, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(source, nowhere)
    return folder


def bench_clickstream(args: argparse.Namespace) -> None:
    if not shutil.which("javac"):
        sys.exit("Flink needs a JDK, version 17 or later, on PATH")
    events, rows = input_of(args.events), []
    for query in args.queries:
        results = {engine: run_query(engine, query, events) for engine in ENGINES if (query, engine) not in NO_PLAN}
        ours = results["Weirline"]
        flink = min((results[mode] for mode in FLINK_MODES if mode in results), key=lambda result: result.seconds)
        ratios = [f"{flink.seconds / ours.seconds:.2f}x", f"{ours.peak_bytes / flink.peak_bytes:.0%}"]
        rows.append([query, *(cell(results.get(engine)) for engine in ENGINES), *ratios])
    print(f"\n{args.events:,} events on {os.cpu_count()} cores; ratios are to Flink's faster mode.")
    table(["Query", *ENGINES, "Speed", "Memory"], rows)


def spread(name: str, seconds: list[float]) -> list[str]:
    return [name, str(len(seconds)), *(f"{pick(seconds) * 1000:,.0f} ms" for pick in (statistics.median, max))]


def bench_embedded(_: argparse.Namespace) -> None:
    events, seconds = input_of(1000), []
    for _run in range(20):
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            parameters = ["--param", f"input={events}/events-*.jsonl", "--param", f"output={scratch}/out"]
            result, _printed = measure([BIN_DIR / "weirline", "run", clickstream.PIPELINES / "etl.yaml", *parameters])
            clickstream.check("etl", events, shards(Path(scratch, "out")))
            seconds.append(result.seconds)
    table(["Embedded", "Runs", "Median", "Worst"], [spread("etl on 1,000 events, start to exit", seconds)])


def apply_to_first_record() -> float:
    """Reads the workers' logs from the node's disk, since a small job's pods are gone before kubectl can ask."""
    with kube.namespace() as ns, ExitStack() as files:
        logs: dict[Path, TextIO] = {}

        def found_both() -> bool:
            for path in Path("/var/log/pods").glob(f"{ns.name}_*/worker/0.log"):
                if path not in logs:
                    logs[path] = files.enter_context(path.open())
            return len(logs) == 2

        start = time.time()
        ns.kubectl("apply", "-f", str(EXAMPLES / "dead-letter/job.yaml"))
        wait_until(found_both, "both workers to start", every=0.02)
        ns.kubectl("wait", "pj/dead-letter", "--for", "condition=Complete", "--timeout", "2m")
        entries = [
            json.loads(line[line.index("{") :]) for log in logs.values() for line in log if "first record" in line
        ]
        return min(datetime.fromisoformat(entry["timestamp"]).timestamp() for entry in entries) - start


def apply_to_cause(spec: Row, cause: str) -> float:
    with kube.namespace() as ns:
        start = time.time()
        ns.apply(kube.job(**spec))
        ns.wait_for_description(cause)
        return time.time() - start


def bench_cluster(_: argparse.Namespace) -> None:
    """Runs itself again inside a lab cluster, whose pods have this machine's clock."""
    if os.environ.get("WEIRLINE_BENCH_INSIDE") is None:
        command = [str(ROOT / "tools/lab-cluster"), "with", sys.executable, __file__, "--parts", "cluster"]
        if subprocess.run(command, env=os.environ | {"WEIRLINE_BENCH_INSIDE": "1"}).returncode != 0:
            sys.exit("The cluster part did not finish, for the reason above.")
        return
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, kube.installed(BIN_DIR, Path(scratch), {}):
        rows = [spread("first record of the dead-letter example", [apply_to_first_record() for _run in range(5)])]
        rows += [spread(f"{name} in describe", [apply_to_cause(*case)]) for name, case in kube.STUCK.items()]
    table(["From apply, with images present, to", "Runs", "Median", "Worst"], rows)


PARTS = {"clickstream": bench_clickstream, "embedded": bench_embedded, "cluster": bench_cluster}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--queries", nargs="+", choices=clickstream.QUERIES, default=list(clickstream.QUERIES))
    parser.add_argument("--events", type=int, default=20_000_000)
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
