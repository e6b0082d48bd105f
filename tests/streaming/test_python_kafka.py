"""Python's ReadFromKafka and WriteToKafka, unchanged and with no Java, against a real broker."""

import struct
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest
import yaml
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.options.pipeline_options import PipelineOptions

from helpers import clean_env, wait_until
from job_server import serve

CLASSES = "org.apache.kafka.common.serialization"
PROGRAM = f"""
import json, sys
from typing import NamedTuple, Optional

import apache_beam as beam
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka

class Header(NamedTuple):
    key: str
    value: Optional[bytes]

class Record(NamedTuple):
    key: Optional[bytes]
    value: bytes
    headers: list[Header]

beam.coders.registry.register_coder(Record, beam.coders.RowCoder)
servers, numbers, raw, sums, described = sys.argv[1:]
cluster = {{"bootstrap.servers": servers}}
read_numbers = ReadFromKafka(
    cluster | {{"auto.offset.reset": "earliest", "group.id": numbers}},
    [numbers],
    key_deserializer="{CLASSES}.StringDeserializer",
    value_deserializer="{CLASSES}.IntegerDeserializer",
    timestamp_policy=ReadFromKafka.create_time_policy,
    commit_offset_in_finalize=True,
)

def describe(row) -> Record:
    facts = [row.topic, row.partition, row.offset, row.timestamp, row.timestampTypeId, row.timestampTypeName]
    headers = [Header(header.key.upper(), header.value) for header in row.headers]
    return Record(row.key, json.dumps([*facts, row.value.decode()]).encode(), headers)

with beam.Pipeline(runner="PortableRunner") as pipeline:
    (
        pipeline
        | "Numbers" >> read_numbers
        | beam.WindowInto(beam.window.FixedWindows(60))
        | beam.CombinePerKey(sum)
        | beam.Map(lambda pair: pair).with_output_types(tuple[Optional[str], int])
        | "Sums" >> WriteToKafka(cluster, sums, "{CLASSES}.StringSerializer", "{CLASSES}.LongSerializer")
    )
    (
        pipeline
        | "Raw" >> ReadFromKafka(cluster, [raw], with_metadata=True, start_read_time=2000)
        | beam.Map(describe)
        | "Described" >> WriteToKafka(cluster, described, with_headers=True)
    )
"""


def job(weirline, program, *args, mode="Streaming"):
    (weirline.cwd / "main.py").write_text(program)
    # Neither Java nor Docker can be found, so Beam can start no expansion service of its own.
    weirline.env |= {"PATH": str(Path(sys.executable).parent), "JAVA_HOME": str(weirline.cwd)}
    spec = {"mode": mode, "graph": {"image": "unused", "command": ["python", "main.py", *args]}}
    manifest = {"apiVersion": "weirline.dev/v1alpha1", "kind": "PipelineJob", "metadata": {"name": "job"}, "spec": spec}
    return weirline.file(yaml.safe_dump(manifest))


def test_a_program_reads_and_writes_pairs_and_rows(weirline, kafka):
    numbers, raw, sums, described = topics = [kafka.topic() for _ in range(4)]
    for key, number, second in [("ä", -7, 1), (None, 2**31 - 1, 2), (None, 1, 3), ("ä", 2, 59), ("open", 1, 61)]:
        kafka.produce(numbers, [struct.pack(">i", number)], key=key, timestamp=1000 * second)
    kafka.produce(raw, ["too early"], timestamp=1999)
    kafka.produce(raw, ["one"], timestamp=2000, key=b"\xff", headers=[("a", b"\x00"), ("b", None)])
    kafka.produce(raw, ["two"], timestamp=3000)

    manifest, log = job(weirline, PROGRAM, kafka.servers, *topics), weirline.cwd / "log"
    command = [weirline.binary, "run", manifest, "--workers", "1", "--checkpoint-interval", "200ms"]
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, cwd=weirline.cwd, env=weirline.env, stderr=stderr) as process,
    ):

        def two_of(topic):
            assert process.poll() is None, log.read_text()
            return records if len(records := kafka.read(topic)) >= 2 else None

        try:
            totals, rows = (wait_until(lambda topic=topic: two_of(topic), "two records") for topic in (sums, described))
            wait_until(lambda: kafka.group_offsets(numbers, numbers) == {0: 5}, "the group's offsets")
        finally:
            process.terminate()

    # Had the window of "open" closed, which idleness may bring about, its sum would follow these.
    assert {record.key(): record.value() for record in totals[:2]} == {
        "ä".encode(): struct.pack(">q", -5),
        None: struct.pack(">q", 2**31),
    }
    assert [(record.key(), record.value().decode(), record.headers() or []) for record in rows] == [
        (b"\xff", f'["{raw}", 0, 1, 2000, 0, "CreateTime", "one"]', [("A", b"\x00"), ("B", None)]),
        (None, f'["{raw}", 0, 2, 3000, 0, "CreateTime", "two"]', []),
    ]


def test_a_program_that_reads_kafka_is_refused_in_batch(weirline, kafka):
    message = weirline.fail(job(weirline, PROGRAM, kafka.servers, "a", "b", "c", "d", mode="Batch"))
    assert "never ends" in message and "`mode: Streaming`" in message


@pytest.fixture(scope="module")
def endpoint(bin_dir, tmp_path_factory):
    with serve(bin_dir / "weirline", 1, tmp_path_factory.mktemp("serve") / "log", clean_env()) as server:
        yield server.endpoint


@pytest.fixture
def pipeline(endpoint):
    flags = ["--runner=PortableRunner", f"--job_endpoint={endpoint}", "--environment_type=LOOPBACK"]
    flags += ["--no_save_main_session", "--experiments=disable_logging_submission_environment"]
    return beam.Pipeline(options=PipelineOptions([*flags, "--allow_unsafe_triggers"]))


@pytest.fixture
def cluster(kafka):
    return {"bootstrap.servers": kafka.servers}


def test_a_client_of_serve_writes_a_bounded_collection(pipeline, endpoint, kafka, cluster):
    topic = kafka.topic()
    write = WriteToKafka(cluster, topic, value_serializer=f"{CLASSES}.IntegerSerializer", expansion_service=endpoint)
    with pipeline:
        _ = pipeline | beam.Create([(b"k", -2), (b"", 3)]) | write
    # The broker marks a transaction as committed a moment after it has said so.
    records = wait_until(lambda: found if len(found := kafka.read(topic)) >= 2 else None, "two records")
    assert sorted((record.key() or b"", record.value()) for record in records) == [
        (b"", b"\0\0\0\3"),
        (b"k", b"\xff\xff\xff\xfe"),
    ]


def test_an_endless_grouping_that_could_never_fire_is_refused(pipeline, endpoint, cluster):
    _ = pipeline | ReadFromKafka(cluster, ["t"], expansion_service=endpoint) | "Group" >> beam.GroupByKey()
    with pytest.raises(Exception, match=r"Group.*it would never fire"):
        pipeline.run().wait_until_finish()


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("max_num_records", 5),
        ("max_read_time", 5),
        ("redistribute", True),
        ("consumer_polling_timeout", 9),
        ("consumer_factory_fn_class", "a.Factory"),
        ("commit_offset_in_finalize", True),
        ("value_deserializer", f"{CLASSES}.DoubleDeserializer"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused_by_name(pipeline, endpoint, cluster, argument, value):
    with pytest.raises(RuntimeError, match=f"`{argument}`"):
        _ = pipeline | ReadFromKafka(cluster, ["t"], expansion_service=endpoint, **{argument: value})


@pytest.mark.parametrize(
    ("element", "with_headers", "message"),
    [
        (("key", b"value"), False, r"with_output_types\(tuple\[bytes, bytes\]\)"),
        (beam.Row(key=b"", value=b"", partition=1), True, "the field `partition`"),
    ],
)
def test_elements_that_cannot_be_written_are_refused(pipeline, endpoint, cluster, element, with_headers, message):
    write = WriteToKafka(cluster, "t", with_headers=with_headers, expansion_service=endpoint)
    with pytest.raises(RuntimeError, match=message):
        _ = pipeline | beam.Create([element]) | write
