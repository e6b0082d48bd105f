"""ReadFromKafka and WriteToKafka against a real broker."""

import json
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from helpers import bag, chain, composite, step, wait_until, window, write_rows
from kafka import PASSWORD, USER

SCHEMA = {"type": "object", "properties": {"ts": {"type": "integer"}, "n": {"type": "integer"}}}
SKIP = "WEIRLINE_KAFKA_SKIP_DELETED"


class Run:
    """A `weirline run --streaming`, which has one child process."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait(self, probe, what):
        def alive():
            assert self.process.poll() is None, self.log.read_text()
            return probe()

        try:
            return wait_until(alive, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.log.read_text()}") from None

    def says(self, text, since=0):
        self.wait(lambda: text in self.log.read_text()[since:], repr(text))

    def signal(self, number):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)


@pytest.fixture
def running(weirline):
    logs = iter(range(100))

    @contextmanager
    def start(pipeline, workers=2, interval="200ms", **env):
        flags = ["--streaming", "--state-dir", "state", "--checkpoint-interval", interval, "--workers", str(workers)]
        command, log = [weirline.binary, "run", weirline.file(pipeline), *flags], weirline.cwd / f"{next(logs)}.log"
        with (
            log.open("w") as file,
            subprocess.Popen(command, cwd=weirline.cwd, env=weirline.env | env, stdout=file, stderr=file) as process,
        ):
            run = Run(process, log)
            try:
                yield run
            finally:
                if process.poll() is None:
                    run.signal(signal.SIGKILL)

    return start


def read(kafka, topic, name=None, **config):
    defaults = {"bootstrap_servers": kafka.servers, "format": "STRING", "auto_offset_reset_config": "earliest"}
    return step("ReadFromKafka", name, topic=topic, **defaults | config)


def write(kafka, topic, name=None, input=None, **config):
    defaults = {"bootstrap_servers": kafka.servers, "format": "STRING"}
    return step("WriteToKafka", name, input, topic=topic, **defaults | config)


def output(run, kafka, topic, count):
    """The topic's values, once there are that many."""
    return run.wait(lambda: found if len(found := kafka.values(topic)) >= count else None, f"{count} records")


def numbers(*bounds):
    return [str(number).encode() for number in range(*bounds)]


def test_formats_keep_good_records_and_set_bad_ones_aside(kafka, running):
    source, raw, text, objects, errors = (kafka.topic() for _ in range(5))
    values = [b'{"n": 1, "other": [2]}', b'{\n  "ts": 5,\n  "n": 2\n}\n', b'{"n": "secret"}', b"\xff", b"", None]
    kafka.produce(source, values)
    bad = {"error_handling": {"output": "bad"}}
    pipeline = composite(
        read(kafka, source, "Raw", format="RAW", **bad),
        read(kafka, source, "Text", **bad),
        read(kafka, source, "Json", format="JSON", schema=SCHEMA, **bad),
        write(kafka, raw, "WriteRaw", "Raw", format="RAW", delivery="at_least_once"),
        write(kafka, text, "WriteText", "Text"),
        write(kafka, objects, "WriteJson", "Json", format="JSON"),
        write(kafka, errors, "WriteErrors", ["Raw.bad", "Text.bad", "Json.bad"], format="JSON"),
    )
    with running(pipeline) as run:
        assert output(run, kafka, raw, 5) == values[:5]
        assert output(run, kafka, text, 4) == [*values[:3], b""]
        assert [json.loads(row) for row in output(run, kafka, objects, 2)] == [{"ts": None, "n": 1}, {"ts": 5, "n": 2}]
        rows = [json.loads(row) for row in output(run, kafka, errors, 7)]
    assert sorted(row["msg"].removeprefix(f"topic `{source}`, partition 0, offset ") for row in rows) == [
        "2: field `n`: the value is not a 64-bit integer, as the read's `schema` says",
        "3: it is not a JSON object",
        "3: it is not valid UTF-8",
        "4: it is not a JSON object",
        *["5: it is a tombstone, which has no value"] * 3,
    ]
    assert '{"n": "secret"}' in [row["element"] for row in rows]


def test_a_bad_record_with_no_error_output_is_named_by_its_place(kafka, running):
    source = kafka.topic()
    kafka.produce(source, ['{"n": 1}', '{"n": "secret"}'])
    with running(chain(read(kafka, source, format="JSON", schema=SCHEMA), step("LogForTesting"))) as run:
        wait_until(lambda: f"topic `{source}`, partition 0, offset 1: field `n`" in run.log.read_text(), "the error")
        assert "secret" not in run.log.read_text()


def test_latest_is_decided_once_and_new_partitions_are_read_from_their_start(kafka, running):
    source, sink, group = kafka.topic(2), kafka.topic(), {"group.id": "latest"}
    kafka.produce(source, ["old"], partition=0)
    kafka.produce(source, ["old", "in the group's turn"], partition=1)
    consumer = Consumer(kafka.client(group))
    consumer.commit(offsets=[TopicPartition(source, 1, 1)], asynchronous=False)
    consumer.close()
    pipeline = chain(
        read(kafka, source, auto_offset_reset_config="latest", consumer_config=group),
        write(kafka, sink, delivery="at_least_once"),
    )
    with running(pipeline, interval="1h") as run:
        assert output(run, kafka, sink, 1) == [b"in the group's turn"]
    kafka.produce(source, ["while down"], partition=0)
    kafka.grow(source, 3)
    kafka.produce(source, ["new while down"], partition=2)
    with running(pipeline, workers=3) as run:
        output(run, kafka, sink, 3)
        kafka.grow(source, 4)
        kafka.produce(source, ["new while up"], partition=3)
        run.wait(lambda: kafka.group_offsets("latest", source) == {0: 2, 1: 2, 2: 1, 3: 1}, "the group's offsets")
    assert set(kafka.values(sink)) == {b"in the group's turn", b"while down", b"new while down", b"new while up"}


def test_windows_wait_for_a_slow_partition_and_not_for_an_idle_one(kafka, running):
    source, sink = kafka.topic(3), kafka.topic()
    event = '{{"ts": {}, "n": 1}}'.format
    kafka.produce(source, [event(ts // 1000) for ts in range(100_001)], partition=0)
    # This partition ends in an aborted record and transaction markers, and the third is empty.
    producer = Producer(kafka.client({"transactional.id": source}))
    producer.init_transactions()
    for times, end in [(range(95), producer.commit_transaction), ([0, 1000], producer.abort_transaction)]:
        producer.begin_transaction()
        for ts in times:
            producer.produce(source, event(ts), partition=1)
        producer.flush()
        end()
    pipeline = chain(
        read(kafka, source, format="JSON", schema=SCHEMA, idle_timeout="100ms"),
        step("AssignTimestamps", timestamp="ts", max_out_of_order="0s"),
        step("MapToFields", fields={"tens": "ts // 10", "n": "n"}, language="python"),
        window(type="fixed", size="10s"),
        step("Combine", group_by="tens", combine={"n": "sum"}),
        write(kafka, sink, format="JSON"),
    )
    with running(pipeline) as run:
        sums = [{"tens": tens, "n": 10_010 if tens < 9 else 10_005} for tens in range(10)]
        assert bag(map(json.loads, output(run, kafka, sink, 10))) == bag(sums)


def test_neither_a_partition_of_filtered_rows_nor_a_row_from_the_future_keeps_windows_from_closing(kafka, running):
    source, sink = kafka.topic(2), kafka.topic()
    event, future = '{{"ts": {}, "n": {}}}'.format, int(time.time() * 1000)
    kafka.produce(source, [event(1, 1), event(1, 2), event(future, 4)], partition=0)
    pipeline = chain(
        read(kafka, source, format="JSON", schema=SCHEMA, idle_timeout="100ms"),
        step("Filter", keep="n > 0", language="python"),
        step("AssignTimestamps", timestamp="ts", max_out_of_order="0s"),
        window(type="fixed", size="1s"),
        step("Combine", group_by="ts", combine={"n": "sum"}),
        write(kafka, sink, format="JSON"),
    )

    def sums(count, feed, partition):
        kafka.produce(source, [feed], partition=partition)
        return [json.loads(row) for row in found] if len(found := kafka.values(sink)) >= count else None

    with running(pipeline) as run:
        assert run.wait(lambda: sums(1, event(1, 0), 1), "a window") == [{"ts": 1, "n": 3}]
        soon = int(time.time()) + 1
        kafka.produce(source, [event(soon, 8)], partition=0)
        assert run.wait(lambda: sums(2, event(future, 4), 0), "another window")[1:] == [{"ts": soon, "n": 8}]


def test_sasl_and_mutual_tls_take_secrets_from_files_and_variables(kafka, running, tmp_path):
    source, middle, sink = (kafka.topic() for _ in range(3))
    kafka.produce(source, ["hello"])
    secrets, certificate = tmp_path / "secrets", kafka.authority.issue_cert("client")
    secrets.mkdir()
    (secrets / "password").write_text("not-the-password\n")
    certificate.private_key_and_cert_chain_pem.write_to_path(secrets / "client.pem")
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(kafka.folder / "ca.pem")}
    sasl = {"security.protocol": "SASL_SSL"} | trust
    scram = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": USER, "sasl.password": f"${{dir:{secrets}:password}}"}
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    plain = {
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f'{module} required username="{USER}" password="${{env:P}}";',
    }
    mutual = {"security.protocol": "SSL", "ssl.keystore.type": "PEM", "ssl.keystore.location": f"{secrets}/client.pem"}
    pipeline = composite(
        read(kafka, source, "Scram", bootstrap_servers=kafka.sasl_servers, consumer_config=sasl | scram),
        write(
            kafka, middle, "Plain", "Scram", bootstrap_servers=kafka.sasl_servers, producer_config_updates=sasl | plain
        ),
        read(kafka, middle, "Mutual", bootstrap_servers=kafka.tls_servers, consumer_config=mutual | trust),
        write(kafka, sink, "Write", "Mutual"),
    )
    with running(pipeline, workers=1, P=PASSWORD) as run:
        run.says("Authentication failed")
        (secrets / "password").write_text(PASSWORD + "\n")
        assert output(run, kafka, sink, 1) == [b"hello"]
        run.says("no longer stalled")
    for file in [run.log, *(tmp_path / "state").rglob("*")]:
        assert file.is_dir() or not any(word.encode() in file.read_bytes() for word in (PASSWORD, "not-the-password"))


@pytest.mark.parametrize("name", ["sasl.password", "interceptor.classes"])
def test_a_property_that_cannot_be_honoured_is_refused_before_anything_is_stored(weirline, name):
    config = {"bootstrap_servers": "127.0.0.1:1", "topic": "in", "format": "RAW", "consumer_config": {name: "hunter2"}}
    message = weirline.fail(
        chain(step("ReadFromKafka", **config), step("LogForTesting")), "--streaming", "--state-dir", "s"
    )
    assert f"`{name}`" in message and "hunter2" not in message
    assert not any(file.is_file() and b"hunter2" in file.read_bytes() for file in (weirline.cwd / "s").rglob("*"))


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_a_missing_topic_and_too_large_a_record_stall_until_they_are_put_right(kafka, running, delivery):
    source, sink = f"later-{delivery}", kafka.topic(config={"max.message.bytes": "2000"})
    values = [*numbers(1000), b"x" * 3000, b"last"]
    pipeline = chain(read(kafka, source, auto_offset_reset_config="latest"), write(kafka, sink, delivery=delivery))
    with running(pipeline) as run:
        run.says(f"the topic `{source}` does not exist")
        kafka.produce(kafka.topic(name=source), values)
        run.says("a record of 3000 bytes is too large")
        kafka.configure(sink, "max.message.bytes", "4000")
        run.wait(lambda: set(kafka.values(sink)) == set(values), "every record")
    assert delivery == "at_least_once" or kafka.values(sink) == values


def test_records_that_are_gone_stall_the_job_until_the_user_accepts_it(kafka, running):
    source, sink, group = kafka.topic(), kafka.topic(), {"group.id": "gone"}
    pipeline = chain(read(kafka, source, consumer_config=group), write(kafka, sink))
    kafka.produce(source, numbers(3))
    with running(pipeline) as run:
        output(run, kafka, sink, 3)
    kafka.produce(source, numbers(3, 9))
    kafka.delete_records(source, 0, before=6)
    with running(pipeline) as run:
        run.says(f"partition 0 of `{source}` has lost offsets 3 to 5")
        run.says(f"{SKIP}={source}")
        assert kafka.values(sink) == numbers(3)
    with running(pipeline, **{SKIP: source}) as run:
        assert output(run, kafka, sink, 6) == numbers(3) + numbers(6, 9)
    kafka.delete_topic(source)
    kafka.produce(kafka.topic(name=source), numbers(100, 120))
    with running(pipeline) as run:
        run.says("has other records before offset 9 than were read")
        assert len(kafka.values(sink)) == 6


def test_a_new_job_whose_group_offset_is_deleted_starts_at_the_first_record_left(kafka, running):
    source, sink, group = kafka.topic(), kafka.topic(), {"group.id": "behind"}
    kafka.produce(source, numbers(9))
    consumer = Consumer(kafka.client(group))
    consumer.commit(offsets=[TopicPartition(source, 0, 3)], asynchronous=False)
    consumer.close()
    kafka.delete_records(source, 0, before=6)
    with running(
        chain(read(kafka, source, consumer_config=group), write(kafka, sink, delivery="at_least_once"))
    ) as run:
        assert output(run, kafka, sink, 3)[:3] == numbers(6, 9)
        run.says("no longer has offset 3")


def test_an_old_copy_of_the_state_is_refused_because_its_output_would_be_taken_for_published(kafka, running, tmp_path):
    source, sink = kafka.topic(), kafka.topic()
    pipeline = chain(read(kafka, source), write(kafka, sink))
    kafka.produce(source, ["first"])
    with running(pipeline, workers=1) as run:
        output(run, kafka, sink, 1)
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    kafka.produce(source, ["second"])
    with running(pipeline, workers=1) as run:
        output(run, kafka, sink, 2)
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "copy").rename(tmp_path / "state")
    with running(pipeline, workers=1) as run:
        run.says("its state is an old copy")


def test_a_batch_job_publishes_all_its_rows_in_order_before_it_ends(kafka, weirline):
    exact, fast = kafka.topic(), kafka.topic()
    write_rows(weirline.cwd / "in", ({"payload": str(n)} for n in range(20_000)))
    writes = write(kafka, exact, "Exact", "Read"), write(kafka, fast, "Fast", "Read", delivery="at_least_once")
    weirline.run(composite(step("ReadFromJson", "Read", path="in"), *writes), "--workers", 1)
    # The broker writes a transaction's markers after it has answered the commit.
    wait_until(lambda: len(kafka.values(exact)) >= 20_000, "the last transaction")
    assert kafka.values(exact) == kafka.values(fast) == numbers(20_000)


@contextmanager
def flowing(kafka, topic, partitions):
    """Produces numbers all the while, each to the partition of its remainder. Gives the list of those so far."""
    sent, done = [], threading.Event()
    producer = Producer(kafka.client({"enable.idempotence": True}))

    def produce():
        while not done.wait(0.005):
            producer.produce(topic, str(len(sent)), partition=len(sent) % partitions)
            sent.append(len(sent))

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()
        assert producer.flush(120) == 0


def test_nothing_is_lost_or_doubled_through_kills_rescales_a_stale_run_and_an_outage(kafka, running):
    source, sink = kafka.topic(4), kafka.topic()
    pipeline = chain(read(kafka, source), write(kafka, sink))

    def progress(run):
        output(run, kafka, sink, len(sent) + 1)

    with flowing(kafka, source, 4) as sent:
        # Each is killed just after it has published, so that its last checkpoint holds records that are out already.
        for workers in (3, 1):
            with running(pipeline, workers, interval="1s") as run:
                progress(run)
        with running(pipeline, 4) as stale:
            progress(stale)
            stale.signal(signal.SIGSTOP)
            with running(pipeline, 2) as run:
                progress(run)
                stale.signal(signal.SIGCONT)
                assert stale.process.wait(120) != 0
                progress(run)
                before = len(run.log.read_text())
                kafka.kill()
                try:
                    run.says(f" at {kafka.servers}: ", before)
                finally:
                    kafka.start()
                progress(run)
                run.says("no longer stalled", before)
    with running(pipeline, 3) as run:
        found = [int(value) for value in output(run, kafka, sink, len(sent))]
    assert sorted(found) == sent
    assert all([n for n in found if n % 4 == partition] == sent[partition::4] for partition in range(4))
