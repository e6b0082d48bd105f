"""Fixtures for every tier. docs/testing.md describes the tiers and the variables that they read."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("helpers", "kube", "expected", "workers")

from helpers import MINIO_ENV, ROOT, Bucket, Weirline, clean_env, free_port  # noqa: E402
from kafka import JARS, Kafka  # noqa: E402


@pytest.fixture(scope="session")
def unavailable():
    """Call it with the reason why this machine cannot run a test."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def bin_dir():
    folder = Path(os.environ.get("WEIRLINE_BIN_DIR", ROOT / "target/debug")).resolve()
    if not (folder / "weirline").exists():
        pytest.exit(f"{folder} has no weirline binary: run `make test`, or set WEIRLINE_BIN_DIR", returncode=1)
    return folder


@pytest.fixture
def weirline(bin_dir, tmp_path):
    """The command, run in `tmp_path`."""
    return Weirline(bin_dir / "weirline", tmp_path, clean_env())


@pytest.fixture(scope="session")
def minio_binary(unavailable):
    return Path(
        shutil.which("minio") or unavailable("S3 tests need minio on PATH; `make test` gets it with micromamba")
    )


@pytest.fixture(scope="session")
def s3_port(minio_binary, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    command = [minio_binary, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=clean_env() | MINIO_ENV | {"HOME": str(folder)}) as server:
        yield port
        server.kill()


@pytest.fixture
def s3(s3_port, weirline):
    """An empty bucket on a real S3 server. The `weirline` fixture gets its endpoint and credentials."""
    bucket = Bucket(s3_port, f"test-{uuid.uuid4().hex}")
    weirline.env |= bucket.env
    return bucket


@pytest.fixture(scope="session")
def kafka(unavailable, tmp_path_factory):
    """A real broker, which all tests share. One that stops it must start it again."""
    if not (JARS.exists() and shutil.which("java")):
        unavailable("Kafka tests need Java 17 and a broker; `make test` gets the broker with Maven")
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker
