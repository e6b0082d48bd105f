"""Measures Weirline, and prints Markdown tables. Run it through `make bench`, on a quiet machine."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import TextIO

import clickstream
import kube
import python_jobs
import streaming
from helpers import EXAMPLES, ROOT, Row, shards, wait_until
from measuring import BIN_DIR, CACHE, HERE, Measure, cell, input_of, measure, spread, table

FLINK_MODES = {"Flink streaming": "STREAMING", "Flink batch": "BATCH"}
ENGINES = ["Weirline", *FLINK_MODES, "DuckDB"]
# Flink's batch planner has no plan for session windows.
NO_PLAN = {("sessions", "Flink batch")}


def run_query(engine: str, query: str, events: Path, interval: str | None = None) -> Measure:
    """Runs one query on one engine, and checks its output. With a checkpoint `interval`, it runs as a stream."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        out = Path(scratch, "out")
        if engine == "Weirline":
            parameters = ["--param", f"input={events}/events-*.jsonl", "--param", f"output={out}"]
            if interval:
                parameters += ["--streaming", "--checkpoint-interval", interval, "--state-dir", f"{scratch}/state"]
            run: list[str | Path] = [BIN_DIR / "weirline", "run", clickstream.PIPELINES / f"{query}.yaml"]
            result, printed = measure(["env", "RUST_LOG=weirline=info", *run, *parameters])
            result.checkpoints = printed.count("checkpoint committed")
            output = list(Path(scratch).glob("out*")) if interval else shards(out)
        elif engine == "DuckDB":
            result, _ = measure([sys.executable, HERE / "clickstream.py", query, events, out])
            output = [out]
        else:
            java = ["java", f"-Djava.io.tmpdir={scratch}", "-cp", f"{CACHE}/flink/pyflink/lib/*"]
            job: list[str | Path] = [HERE / "FlinkClickstream.java", query, FLINK_MODES[engine], events, out]
            result, printed = measure([*java, *job, *([interval, f"file://{scratch}/state"] if interval else [])])
            # In Flink's favour, its time leaves out the JVM's start.
            result.seconds = float(re.findall(r"job seconds: (\S+)", printed)[0])
            output = list(out.glob("part-*"))
        clickstream.check(query, events, output)
    print(f"{query} on {engine}: {cell(result)}", file=sys.stderr)
    return result


def bench_clickstream(args: argparse.Namespace) -> None:
    if not shutil.which("javac"):
        sys.exit("Flink needs a JDK, version 17 or later, on PATH")
    events, rows = input_of("clickstream", args.events, clickstream.make), []
    for query in args.queries:
        results = {engine: run_query(engine, query, events) for engine in ENGINES if (query, engine) not in NO_PLAN}
        ours = results["Weirline"]
        flink = min((results[mode] for mode in FLINK_MODES if mode in results), key=lambda result: result.seconds)
        ratios = [f"{flink.seconds / ours.seconds:.2f}x", f"{ours.peak_bytes / flink.peak_bytes:.0%}"]
        rows.append([query, *(cell(results.get(engine)) for engine in ENGINES), *ratios])
    print(f"\n{args.events:,} events on {os.cpu_count()} cores; ratios are to Flink's faster mode.")
    table(["Query", *ENGINES, "Speed", "Memory"], rows)


def bench_streaming(args: argparse.Namespace) -> None:
    events, rows = input_of("clickstream", args.events, clickstream.make), []
    for query in args.queries:
        ours, flink = (run_query(engine, query, events, args.interval) for engine in ["Weirline", "Flink streaming"])
        ratios = [f"{flink.seconds / ours.seconds:.2f}x", f"{ours.peak_bytes / flink.peak_bytes:.0%}"]
        rows.append([query, cell(ours), str(ours.checkpoints), cell(flink), *ratios])
    print(f"\n{args.events:,} events on {os.cpu_count()} cores, with a checkpoint every {args.interval}.")
    table(["Query", "Weirline", "Its checkpoints", "Flink streaming", "Speed", "Memory"], rows)


def bench_embedded(_: argparse.Namespace) -> None:
    events, seconds = input_of("clickstream", 1000, clickstream.make), []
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


PARTS = {
    "clickstream": bench_clickstream,
    "streaming": bench_streaming,
    "checkpoints": streaming.bench_checkpoints,
    "kafka": streaming.bench_kafka,
    "state": streaming.bench_state,
    "recovery": streaming.bench_recovery,
    "python": python_jobs.bench_python,
    "serve": python_jobs.bench_serve,
    "embedded": bench_embedded,
    "cluster": bench_cluster,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--queries", nargs="+", choices=clickstream.QUERIES, default=list(clickstream.QUERIES))
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--interval", default="300ms", help="between the checkpoints of the streaming queries")
    parser.add_argument("--gigabytes", type=float, default=10, help="of state")
    parser.add_argument("--programs", nargs="+", choices=python_jobs.ANSWERS, default=list(python_jobs.ANSWERS))
    parser.add_argument("--records", nargs="+", type=int, default=[1_000_000, 10_000_000], help="for the programs")
    parser.add_argument(
        "--rivals",
        nargs="+",
        choices=python_jobs.RIVALS,
        default=list(python_jobs.RIVALS),
        help="to compare Weirline with",
    )
    parser.add_argument("--patience", type=float, default=2.5, help="stop a rival at this multiple of Weirline's time")
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
