"""Jobs of several `weirline worker` processes on one machine, each on a loopback address of its own."""

import itertools
import json
import random
import subprocess
from contextlib import suppress
from signal import SIGKILL

import psutil
import trustme

from helpers import wait_until

JOB_NAME = "job.weirline.test"


class Worker:
    """A stand-in for a pod. If its config names an SDK's socket, an agent listens there."""

    def __init__(self, job, config, index):
        high, low = divmod(next(job.serials), 254)
        self.address = f"{job.subnet}.{high % 256}.{low + 1}"
        self.log_file = job.folder / f"{self.address}.log"
        self.report_file = job.folder / f"{self.address}.report"
        work = ["worker", "--config", config, "--index", str(index)]
        work += ["--address", self.address, "--termination-log", self.report_file]
        commands = [[job.weirline.binary, *work]]
        if sdk := json.loads(config.read_text()).get("sdk"):
            commands.append([job.weirline.binary.with_name("weirline-agent"), "serve", sdk["socket"]])
        with self.log_file.open("w") as log:
            options = {"cwd": job.folder, "env": job.weirline.env, "stderr": log, "stdin": subprocess.DEVNULL}
            self.containers = [psutil.Popen(command, **options) for command in commands]
        self.process = self.containers[0]

    def logged(self, message):
        """The fields of each log entry with this message."""
        lines = self.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line)["fields"] for line in lines if line.startswith("{") and message in line]
        return [entry for entry in entries if entry["message"].startswith(message)]

    def child(self):
        return wait_until(self.process.children, "the attempt's process", every=0.01)[0]

    def family(self):
        """All the processes of its containers."""
        running = [container for container in self.containers if container.poll() is None]
        return [process for container in running for process in [container, *container.children(recursive=True)]]

    def signal(self, number):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        self.signal(SIGKILL)
        for container in self.containers:
            container.wait()

    def report(self):
        assert self.process.wait(240) == 0, self.log_file.read_text()
        return json.loads(self.report_file.read_text())


class Job:
    """`pipeline` is as in a worker's config. As a context manager, it kills its workers at the end."""

    def __init__(self, weirline, pipeline):
        self.weirline, self.pipeline, self.folder = weirline, pipeline, weirline.cwd
        self.storage = str(self.folder / "state")
        self.subnet = f"127.{random.SystemRandom().randrange(1, 255)}"
        self.serials = itertools.count(random.SystemRandom().randrange(256 * 254))
        self.authority = trustme.CA()
        self.workers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def identity(self, name, authority=None):
        """A folder like the job's Secret. It trusts the job's authority, whichever has signed it."""
        folder = self.folder / f"tls-{next(self.serials)}"
        folder.mkdir()
        certificate = (authority or self.authority).issue_cert(name)
        self.authority.cert_pem.write_to_path(folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        certificate.private_key_pem.write_to_path(folder / "tls.key")
        return folder

    def config(self, workers, threads=1, pod_set=1, **overrides):
        path = self.folder / f"config-{next(self.serials)}.json"
        config = {
            "pipeline": self.pipeline,
            "parameters": {},
            "storageUrl": self.storage,
            "podSet": pod_set,
            "workers": workers,
            "threads": threads,
            "checkpointInterval": "100ms",
            "mounts": [{"path": str(self.folder), "durable": True}],
            "tls": {"dir": str(self.identity(JOB_NAME)), "name": JOB_NAME},
        }
        path.write_text(json.dumps(config | overrides))
        return path

    def start(self, config, *indexes):
        started = [Worker(self, config, index) for index in indexes]
        self.workers += started
        return started
