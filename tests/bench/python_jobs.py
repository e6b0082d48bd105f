"""Beam programs in Python, on Weirline and on Beam's own two runners for one machine."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import apache_beam as beam
import duckdb
import psutil
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner

import clickstream
from helpers import clean_env, free_port, wait_until
from job_server import serve
from measuring import BIN_DIR, CACHE, Measure, cell, input_of, kill, measure, spread, table

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
PRISM_VERSION = "2.79.0"
PRISM = CACHE / f"prism-{PRISM_VERSION}/prism"
RIVALS = ["FnApiRunner", "Prism"]
# Each sample takes CPU from whichever runner keeps all the cores busy.
SAMPLE_SECONDS = 0.25
# Nobody is to pay for a run of `pip freeze`, which only some of the runners would ask for.
COMMON_FLAGS = ["--experiments=disable_logging_submission_environment"]

# Each program's outputs, with their right answers.
ANSWERS = {
    "word-count": {
        "out": "SELECT word, count(*) AS count FROM (SELECT unnest(split(line, ' ')) AS word FROM lines) GROUP BY word"
    },
    "dead-letter": {
        "out": "SELECT ts, user_id, cents FROM events WHERE status = 200",
        "out.dead": "SELECT line AS element, 'status 404' AS error FROM lines WHERE (line ->> 'status') = '404'",
    },
    "fixed": {"out": clickstream.QUERIES["fixed"]},
    "sessions": {"out": clickstream.QUERIES["sessions"]},
}


def make_text(folder: Path, lines: int) -> None:
    """Lines of five words out of 50,000, of which a few are far the most common."""
    folder.mkdir(parents=True, exist_ok=True)
    word = "'w' || floor(pow(50000, hash(hash(i * 5 + n) // 64) % 1000000 / 1e6))::BIGINT"
    for part in range(2):
        text = f"SELECT array_to_string([{word} FOR n IN range(5)], ' ') FROM range({part}, {lines}, 2) AS r(i)"
        duckdb.execute(f"COPY ({text}) TO ? (FORMAT csv, HEADER false)", [str(folder / f"text-{part}.txt")])


def check(program: str, folder: Path, output: Path) -> None:
    for name, answer in ANSWERS[program].items():
        db = duckdb.connect() if program == "word-count" else clickstream.open_events(folder)
        db.execute("SET VARIABLE texts = ?", [str(folder / "*")])
        db.execute(r"""CREATE VIEW lines AS FROM read_csv(getvariable('texts'),
            columns = {line: 'VARCHAR'}, delim = '\t', quote = '', header = false, auto_detect = false)""")
        clickstream.compare(db, answer, list(output.glob(f"{name}-*")))


def build_prism() -> None:
    if not PRISM.exists():
        if not shutil.which("go"):
            sys.exit("Prism is built with Go. Install that, or give --rivals FnApiRunner")
        package = f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{PRISM_VERSION}"
        subprocess.run(["go", "install", package], env=os.environ | {"GOBIN": str(PRISM.parent)}, check=True)


def on_weirline(command: list[str], scratch: Path, limit: float) -> Measure:
    manifest = {"kind": "PipelineJob", "spec": {"graph": {"command": command}}}
    (scratch / "job.json").write_text(json.dumps(manifest))
    return measure([BIN_DIR / "weirline", "run", scratch / "job.json"], every=SAMPLE_SECONDS, limit=limit)[0]


def on_fn_api_runner(command: list[str], _: Path, limit: float) -> Measure:
    flags = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", f"--direct_num_workers={CORES}"]
    return measure([*command, *flags], every=SAMPLE_SECONDS, limit=limit)[0]


def on_prism(command: list[str], _: Path, limit: float) -> Measure:
    """In Prism's favour, its time leaves out its own start.

    It has no option for more than one harness. So the program itself is the fastest one, and splitting only costs.
    """
    port, flags = free_port(), ["--environment_type=LOOPBACK", "--experiments=prism_disable_sdf_split"]
    server = [str(PRISM), f"--job_port={port}", "--serve_http=false", "--log_level=error"]
    prism = psutil.Popen(server, env=clean_env(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(prism.net_connections, "Prism to listen")
        flags += ["--runner=PortableRunner", f"--job_endpoint=127.0.0.1:{port}"]
        return measure([*command, *flags], prism, every=SAMPLE_SECONDS, limit=limit)[0]
    finally:
        kill([prism])
        prism.wait()


RUNNERS = {"Weirline": on_weirline, "FnApiRunner": on_fn_api_runner, "Prism": on_prism}


def run_program(runner: str, program: str, records: int, limit: float = math.inf) -> Measure:
    """Runs one program on one runner, and checks its output unless it was stopped."""
    name, make = ("text", make_text) if program == "word-count" else ("clickstream", clickstream.make)
    folder = input_of(name, records, make)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        command = [sys.executable, str(clickstream.PIPELINES / "programs.py"), f"--program={program}"]
        command += [f"--input={folder}/*", f"--output={scratch}/out", *COMMON_FLAGS]
        result = RUNNERS[runner](command, Path(scratch), limit)
        if not result.was_stopped:
            check(program, folder, Path(scratch))
    print(f"{program} of {records:,} on {runner}: {cell(result)}", file=sys.stderr)
    return result


def bench_python(args: argparse.Namespace) -> None:
    if "Prism" in args.rivals:
        build_prism()
    for records in args.records:
        rows = []
        for program in args.programs:
            ours, theirs = run_program("Weirline", program, records), list[Measure]()
            for rival in args.rivals:
                finished = [result.seconds for result in theirs if not result.was_stopped]
                theirs.append(run_program(rival, program, records, min([args.patience * ours.seconds, *finished])))
            best = min(theirs, key=lambda result: result.seconds)
            ratio = best.seconds / ours.seconds
            speed = f"over {math.floor(ratio * 10) / 10}x" if best.was_stopped else f"{ratio:.2f}x"
            share = ours.share_of_cpu(BIN_DIR / "weirline")
            rows.append([program, *map(cell, [ours, *theirs]), speed, f"{share:.1%}"])
        print(f"\n{records:,} records on {CORES} cores; the speed is against the faster of the others.")
        table(["Program", "Weirline", *args.rivals, "Speed", "Weirline's own share of CPU"], rows)


def bench_serve(_: argparse.Namespace) -> None:
    """Up to its call of Prepare, the time is the SDK's own. What follows is the most that Weirline can have added."""
    prepared, before, after = list[float](), [], []

    class Handle(JobServiceHandle):
        def get_pipeline_options(self) -> Any:
            options = super().get_pipeline_options()
            prepared.append(time.perf_counter())
            return options

    class Runner(PortableRunner):
        def create_job_service_handle(self, job_service: Any, options: Any) -> Any:
            return Handle(job_service, options)

    with (
        tempfile.TemporaryDirectory(dir=CACHE) as scratch,
        serve(BIN_DIR / "weirline", CORES, Path(scratch, "log"), clean_env()) as server,
    ):
        flags = [f"--job_endpoint={server.endpoint}", "--environment_type=LOOPBACK", *COMMON_FLAGS]
        for run in range(21):
            start, proof = time.perf_counter(), Path(scratch, str(run))
            with beam.Pipeline(Runner(), PipelineOptions(flags)) as pipeline:
                pipeline | beam.Create([proof.name]) | beam.Map(proof.write_text)
            after.append(time.perf_counter() - prepared[-1])
            before.append(prepared[-1] - start)
            assert proof.read_text() == proof.name
    # The first run has the SDK's imports in it.
    rows = [spread("the SDK alone, up to Prepare", before[1:]), spread("from Prepare to the job's end", after[1:])]
    table(["Create and Map through `weirline serve`", "Runs", "Median", "Worst"], rows)
