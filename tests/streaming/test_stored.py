"""Checkpoints that earlier builds have written: each restores, and damage to one is an error that loses nothing."""

import json
import tarfile
from pathlib import Path

import pytest

import stored
from helpers import bag, wait_until

FIXTURES = sorted(Path(__file__).with_name("stored").glob("*.tar.gz"))
# They join the stored window and sessions, and the last one closes those.
MORE = [("a", 59, 128), ("b", 55, 256), ("z", 1000, 0)]
FIXED = [("a", 5), ("b", 2), ("a", 168), ("b", 272), ("c", 64)]
SESSIONS = [("a", 1), ("b", 2), ("a", 4), ("a", 168), ("b", 272), ("c", 64)]


@pytest.fixture
def unpack(weirline, kafka):
    """The job's topics are new for each test, because Kafka has a record of what the job has published."""
    weirline.env["BROKER"] = kafka.servers
    kafka.topic(name=stored.TOPIC)

    def unpack(fixture):
        with tarfile.open(fixture) as archive:
            archive.extractall(weirline.cwd, filter="data")
        stored.feed(weirline.cwd, "second", MORE)

    yield unpack
    kafka.delete_topic(stored.TOPIC)
    if kafka.partitions(progress := f"weirline-progress-{stored.TOPIC}"):
        kafka.delete_topic(progress)


def assert_restores(weirline, kafka, workers):
    def output():
        files = {name: weirline.cwd.glob(f"{name}/part*") for name in ("copy", "fixed", "sessions")}
        lines = {name: [line for file in files[name] for line in file.read_text().splitlines()] for name in files}
        lines["kafka"] = kafka.values(stored.TOPIC)
        return {name: bag(map(json.loads, lines[name])) for name in lines}

    def sums(pairs):
        return bag({"key": key, "n": n} for key, n in pairs)

    def has_ended():
        assert process.poll() is None, process.stderr.read()
        return all(rows.total() >= expected[name].total() for name, rows in output().items())

    events = bag(stored.rows(stored.EVENTS + MORE))
    expected = {"copy": events, "kafka": events, "fixed": sums(FIXED), "sessions": sums(SESSIONS)}
    with stored.running(weirline, *stored.arguments(workers, "100ms")) as process:
        wait_until(has_ended, "the job's output")
    assert output() == expected


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_checkpoint_restores_at_another_number_of_workers(weirline, kafka, unpack, fixture, workers):
    unpack(fixture)
    # A job that started afresh could not make up for it.
    (weirline.cwd / "in/first").unlink()
    assert_restores(weirline, kafka, workers)


def corrupt(file):
    """In a JSON document it changes a digit, so that only a checksum can tell."""
    content = bytearray(file.read_bytes())
    content[content.rindex(b"1") if file.suffix == ".json" else 8] ^= 1
    file.write_bytes(content)


def remove(file):
    file.unlink()


def raise_version(file):
    file.write_text(file.read_text().replace('"version":1,', '"version":1000,', 1))


@pytest.mark.parametrize(
    ("files", "damage", "message"),
    [
        ("manifests/*", corrupt, "does not match its checksum"),
        ("manifests/*", remove, "is missing"),
        ("manifests/*", raise_version, "Use a newer runner"),
        ("pipeline-*", remove, "is missing"),
        ("runs/*", corrupt, "is damaged"),
        ("runs/*", remove, "is missing"),
        ("tables/*.sst", corrupt, "is damaged"),
        ("tables/*.sst", remove, "is missing"),
        ("tables/*.manifest", corrupt, "does not match its checksum"),
        ("tables/*.manifest", remove, "is missing"),
    ],
)
def test_damage_is_an_error_and_the_job_goes_on_once_it_is_repaired(weirline, kafka, unpack, files, damage, message):
    unpack(FIXTURES[-1])
    (weirline.cwd / "in/first").unlink()
    backup = {file: file.read_bytes() for file in (weirline.cwd / "state").glob(files)}
    for file in backup:
        damage(file)

    error = weirline.fail(Path("pipeline.yaml"), *stored.arguments(1, "100ms"))
    assert message in error and files.partition("*")[0].rstrip("/") in error

    for file, content in backup.items():
        file.write_bytes(content)
    assert_restores(weirline, kafka, workers=1)
