"""What the tiers and the benchmark share: the runner as a process, an S3 server, and readers for a job's output."""

import json
import os
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import minio
import urllib3
import yaml

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"

T = TypeVar("T")
Row = dict[str, Any]


def wait_until(probe: Callable[[], T | None], what: str, seconds: float = 120, every: float = 0.1) -> T:
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(every)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def clean_env() -> dict[str, str]:
    """The environment without the user's cloud credentials and proxies, so that a test reaches only its own servers."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "MINIO_")) and not name.lower().endswith("_proxy")
    }


def step(kind: str, name: str | None = None, input: str | list[str] | None = None, **config: Any) -> Row:
    """One transform of a Beam YAML pipeline."""
    fields = {"type": kind, "name": name, "input": input, "config": config}
    return {key: value for key, value in fields.items() if value}


def window(**windowing: Any) -> Row:
    return {"type": "WindowInto", "windowing": windowing}


def chain(*transforms: Row) -> str:
    return yaml.safe_dump({"pipeline": {"type": "chain", "transforms": list(transforms)}}, sort_keys=False)


def composite(*transforms: Row) -> str:
    return yaml.safe_dump({"pipeline": {"transforms": list(transforms)}}, sort_keys=False)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def marker(path: Path) -> Path:
    return path.with_name(f"_{path.name}.SUCCESS")


def shards(path: Path) -> list[Path]:
    """The files that a sink published. Fails unless they are a whole numbered set with its success marker."""
    assert marker(path).exists(), f"no success marker for {path}"
    found = sorted(path.parent.glob(f"{path.name}*"))
    assert [shard.name for shard in found] == [f"{path.name}-{n:05}-of-{len(found):05}" for n in range(len(found))]
    assert sorted(marker(path).read_text().splitlines()) == [shard.name for shard in found]
    return found


def read_lines(path: Path) -> list[str]:
    return [line.decode() for shard in shards(path) for line in shard.read_bytes().splitlines()]


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in read_lines(path)]


def bag(rows: Iterable[Row]) -> Counter[str]:
    """Rows in a form that ignores their order and their fields' order, but tells 1 from 1.0 and from true."""
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def files_under(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@dataclass
class Weirline:
    """The `weirline` command, run in `cwd`. A pipeline is a file's path, or its text."""

    binary: Path
    cwd: Path
    env: dict[str, str]

    def call(self, *args: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.binary), *map(str, args)]
        return subprocess.run(command, cwd=self.cwd, env=self.env, capture_output=True, text=True, timeout=300)

    def file(self, pipeline: str | Path) -> Path:
        if isinstance(pipeline, Path):
            return pipeline
        path = self.cwd / "pipeline.yaml"
        path.write_text(pipeline)
        return path

    def run(self, pipeline: str | Path, *args: object, command: str = "run") -> str:
        """Expects success, and returns what was printed."""
        result = self.call(command, self.file(pipeline), *args)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    def fail(self, pipeline: str | Path, *args: object, command: str = "run") -> str:
        """Expects an orderly failure, and returns its message."""
        result = self.call(command, self.file(pipeline), *args)
        assert result.returncode == 1, f"exit code {result.returncode}: {result.stderr}"
        assert "panicked" not in result.stderr, result.stderr
        return result.stderr


S3_USER = "weirline-test"
S3_PASSWORD = "weirline-test-password"
S3_REGION = "us-east-1"
MINIO_ENV = {
    "MINIO_ROOT_USER": S3_USER,
    "MINIO_ROOT_PASSWORD": S3_PASSWORD,
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
}


def s3_env(endpoint: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": S3_REGION,
        "AWS_ACCESS_KEY_ID": S3_USER,
        "AWS_SECRET_ACCESS_KEY": S3_PASSWORD,
    }


class Bucket:
    """A new bucket on the MinIO server at a loopback port, which may still be starting."""

    def __init__(self, port: int, name: str) -> None:
        self.name = name
        self.url = f"s3://{name}"
        self.env = s3_env(f"http://127.0.0.1:{port}")
        self.client = minio.Minio(
            f"127.0.0.1:{port}",
            access_key=S3_USER,
            secret_key=S3_PASSWORD,
            region=S3_REGION,
            secure=False,
            http_client=urllib3.PoolManager(
                retries=urllib3.Retry(60, backoff_factor=0.1, backoff_max=1, status_forcelist=[503])
            ),
        )
        self.client.make_bucket(name)

    def put(self, key: str, path: Path) -> None:
        self.client.fput_object(self.name, key, str(path))

    def keys(self, prefix: str = "") -> list[str]:
        return sorted(str(found.object_name) for found in self.client.list_objects(self.name, prefix, recursive=True))

    def download(self, prefix: str, folder: Path) -> Path:
        """Copies the keys under `prefix` into `folder`, and returns where `prefix` is there."""
        for key in self.keys(prefix):
            self.client.fget_object(self.name, key, str(folder / key))
        return folder / prefix
