"""Streaming: the cost of checkpoints, an idle worker, latency, recovery, and state that outgrows memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

import clickstream
from helpers import Row, clean_env, composite, step, wait_until, window
from kafka import Kafka
from measuring import BIN_DIR, CACHE, HERE, Measure, cell, family, input_of, kill, measure, table

EVENT = {"type": "object", "properties": {"key": {"type": "string"}, "ts": {"type": "integer"}}}
TIMESTAMPS = {"language": "python", "timestamp": "ts / 1000", "max_out_of_order": "2s"}
BACKLOG = 3_000_000


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def command(folder: Path, pipeline: str, *flags: str) -> list[str | Path]:
    (folder / "pipeline.yaml").write_text(pipeline)
    return [BIN_DIR / "weirline", "run", folder / "pipeline.yaml", "--state-dir", folder / "state", *flags]


@contextmanager
def running(folder: Path, pipeline: str) -> Iterator[psutil.Popen]:
    job = psutil.Popen(command(folder, pipeline, "--streaming"), env=clean_env(), stderr=subprocess.DEVNULL)
    try:
        yield job
    finally:
        kill([job])
        job.wait()


@contextmanager
def end_of(kafka: Kafka, topic: str) -> Iterator["Ends"]:
    consumer = Consumer(kafka.client({"group.id": "bench"}))
    try:
        yield Ends(consumer, topic)
    finally:
        consumer.close()


class Ends:
    """How many records a topic of one partition has had."""

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self.consumer, self.partition = consumer, TopicPartition(topic, 0)

    def __call__(self) -> int:
        return int(self.consumer.get_watermark_offsets(self.partition, timeout=60)[1])


def to_kafka(kafka: Kafka, topic: str, source: str) -> Row:
    config: Row = {"bootstrap_servers": kafka.servers, "topic": topic, "format": "JSON", "delivery": "at_least_once"}
    return step("WriteToKafka", input=source, **config)


def bench_checkpoints(args: argparse.Namespace) -> None:
    """The query with the most state, on three copies of the input, so that a run has several checkpoints."""
    events, results = input_of("clickstream", args.events, clickstream.make), []
    for interval in ["10s", "1h"]:
        with scratch() as folder:
            for copy, file in enumerate(sorted(events.iterdir()) * 3):
                (folder / f"events-{copy}").symlink_to(file)
            flags = ["--param", f"input={folder}/events-*", "--param", f"output={folder}/out", "--streaming"]
            pipeline = (clickstream.PIPELINES / "sessions.yaml").read_text()
            results.append(measure(command(folder, pipeline, *flags, "--checkpoint-interval", interval))[0])
            views = duckdb.execute("SELECT sum(views) FROM read_ndjson(?)", [f"{folder}/out*"]).fetchall()
            assert views == [(3 * args.events,)], views
    cost = 1 - results[1].seconds / results[0].seconds
    header = ["Query", "A checkpoint every 10 s", "None", "Throughput lost"]
    table(header, [["sessions, three times the input", *map(cell, results), f"{cost:.1%}"]])


def bench_kafka(_: argparse.Namespace) -> None:
    """The broker, the producer and the job share the machine. Half load is half the rate at which a backlog drains."""
    with scratch() as folder, Kafka(folder / "kafka", heap="1g", fast_start=False) as kafka:
        source, sink = kafka.topic(2), kafka.topic(1, config={"message.timestamp.type": "LogAppendTime"})
        read: Row = {"bootstrap_servers": kafka.servers, "topic": source, "format": "JSON", "schema": EVENT}
        pipeline = composite(
            step("ReadFromKafka", "Read", auto_offset_reset_config="earliest", **read),
            to_kafka(kafka, sink, "Read"),
            step("AssignTimestamps", "Timed", "Read", **TIMESTAMPS),
            window(type="fixed", size="1s") | {"name": "Windowed", "input": "Timed"},
            step("Combine", "Counts", "Windowed", group_by="key", combine={"ts": "count"}),
            step("WriteToJson", input="Counts", path=f"{folder}/out"),
        )
        producer = Producer(kafka.client({"linger.ms": 1, "queue.buffering.max.messages": 0}))

        def send(count: int) -> None:
            values = [b'{"key":"k%d","ts":%d}' % (key, time.time() * 1000) for key in range(2)]
            for n in range(count):
                producer.produce(source, values[n % 2], partition=n % 2)
            producer.poll(0)

        for _round in range(BACKLOG // 1000):
            send(1000)
        producer.flush()
        with running(folder, pipeline) as job, end_of(kafka, sink) as written:
            first, start = wait_until(written, "output", every=0.02), time.monotonic()
            wait_until(lambda: written() >= BACKLOG, "the backlog to drain", every=0.02)
            full_rate = (BACKLOG - first) / (time.monotonic() - start)

            sent, start = 0, time.monotonic()
            while (elapsed := time.monotonic() - start) < 22:
                due = min(int(elapsed * full_rate / 2) - sent, 1000)
                send(due)
                sent += due
                time.sleep(0.001 if due < 1000 else 0)
            producer.flush()
            wait_until(lambda: written() >= BACKLOG + sent, "all output")

            time.sleep(12)
            before, after = Measure(), Measure()
            before.sample([job])
            time.sleep(30)
            after.sample([job])
            cpu = sum(after.cpu[pid][1] - before.cpu[pid][1] for pid in after.cpu) / 30
            memory = sum(process.memory_full_info().pss for process in family([job]))
        latencies = sorted(sample_latencies(kafka, sink, BACKLOG, sent))
    p50, p99 = (latencies[len(latencies) * percent // 100] for percent in (50, 99))
    row = [f"{full_rate:,.0f}/s", f"{sent / elapsed:,.0f}/s", f"{p50} ms", f"{p99} ms", f"{cpu:.2%}"]
    table(["Full load", "Offered", "p50", "p99", "Idle CPU", "Idle memory"], [[*row, f"{memory / 2**20:.0f} MiB"]])


def sample_latencies(kafka: Kafka, topic: str, first: int, count: int) -> Iterator[int]:
    """From a record's making to its arrival in the output's log, for every hundredth."""
    consumer = Consumer(kafka.client({"group.id": "bench"}))
    consumer.assign([TopicPartition(topic, 0, first)])
    while count > 0:
        records = consumer.consume(min(count, 10_000), 60)
        count -= len(records)
        yield from (record.timestamp()[1] - json.loads(record.value() or b"")["ts"] for record in records[::100])
    consumer.close()


def make_keys(folder: Path, keys: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = f"SELECT md5(i::VARCHAR) AS key, 1767225600000 + i // 100 AS ts FROM range({keys}) AS r(i)"
    duckdb.execute(f"COPY ({rows}) TO ? (FORMAT json)", [str(folder / "keys.jsonl")])


def large_state(keys: Path, folder: Path, *more: Row) -> str:
    """Each key keeps a kilobyte until the input ends."""
    return composite(
        step("ReadFromJson", "Read", path=f"{keys}/*"),
        step("AssignTimestamps", "Timed", "Read", **TIMESTAMPS),
        window(type="fixed", size="1d") | {"name": "Windowed", "input": "Timed"},
        step("MapToFields", "Padded", "Windowed", language="sql", fields={"key": "key", "v": "repeat(key, 32)"}),
        step("Combine", "Kept", "Padded", group_by="key", combine={"v": "max"}),
        step("MapToFields", "Sized", "Kept", language="python", fields={"all": "1", "bytes": "len(v)"}),
        step("Combine", "Total", "Sized", group_by="all", combine={"bytes": "sum"}),
        step("WriteToJson", input="Total", path=f"{folder}/out"),
        *more,
    )


def check_total(folder: Path, expected: int) -> None:
    rows = [json.loads(line) for file in folder.glob("out*") for line in file.read_text().splitlines()]
    assert [row["bytes"] for row in rows] == [expected], rows


def bench_state(args: argparse.Namespace) -> None:
    count, rows = int(args.gigabytes * 1e9) // 1024, []
    keys = input_of("keys", count, make_keys)
    for name, flags in {"A bounded grouping": [], "Streaming state": ["--streaming"]}.items():
        with scratch() as folder:
            result, _ = measure(command(folder, large_state(keys, folder), *flags))
            check_total(folder, count * 1024)
        rows.append([name, f"{args.gigabytes:g} GB", cell(result)])
        print(*rows[-1], file=sys.stderr)
    with scratch() as folder:
        values = count // 5
        program = [sys.executable, str(HERE / "pipelines/one_key.py"), str(values), str(folder / "out")]
        manifest = json.dumps({"kind": "PipelineJob", "spec": {"graph": {"command": program}}})
        result, _ = measure(command(folder, manifest, "--workers", "1"))
        check_total(folder, values * 1024)
    rows.append(["One key in Python, on one thread", f"{args.gigabytes / 5:g} GB", cell(result)])
    table(["Larger than memory", "Size", "Time and memory"], rows)


def bench_recovery(args: argparse.Namespace) -> None:
    """Kills the worker's process at two thirds of the input, and watches a sample of the rows arrive in Kafka."""
    count = int(args.gigabytes * 1e9) // 1024
    keys = input_of("keys", count, make_keys)
    with scratch() as folder, Kafka(folder / "kafka") as kafka:
        sink = kafka.topic()
        sample = step("Filter", "Sample", "Windowed", language="python", keep="key.startswith('00')")
        pipeline = large_state(keys, folder, sample, to_kafka(kafka, sink, "Sample"))
        with running(folder, pipeline) as job, end_of(kafka, sink) as written:
            history = [(time.monotonic(), 0)]
            while history[-1][1] < count / 256 * 2 / 3:
                assert job.poll() is None
                time.sleep(0.05)
                history.append((time.monotonic(), written()))
            rate = rate_over(history, 10)
            state = sum(file.stat().st_size for file in (folder / "state/tables").glob("*.sst"))
            kill(job.children())
            killed = time.monotonic()
            # What the dead process had sent may still arrive.
            time.sleep(0.05)
            history, resumed, recovered = [(killed, written())], None, None
            while recovered is None and job.poll() is None:
                time.sleep(0.05)
                history.append((time.monotonic(), written()))
                since = history[-1][0] - killed
                resumed = resumed or (since if history[-1][1] > history[0][1] else None)
                recovered = since if since >= 2 and rate_over(history, 2) >= 0.9 * rate else None
            assert job.wait() == 0
        check_total(folder, count * 1024)
    times = [f"{seconds:.2f} s" if seconds else "not before the input ended" for seconds in (resumed, recovered)]
    header = ["State when killed", "Output resumes", "90% of throughput, over 2 s"]
    table(header, [[f"{state / 1e9:.1f} GB", *times]])


def rate_over(history: list[tuple[float, int]], seconds: float) -> float:
    end, last = history[-1]
    start, first = max((point for point in history if point[0] <= end - seconds), default=history[0])
    return (last - first) / (end - start)
