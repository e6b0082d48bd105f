"""A streaming job among real parts, kept running as Kubernetes would keep it, and a reader of its output."""

import json
import re
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from helpers import bag, s3_env, wait_until
from proxies import HOST, KafkaRelay, Proxy, StoreRelay
from workers import Job
from workloads import Feed

FENCED = "another coordinator has taken over the job"


class Output:
    """All that a job has published. Each record and each file is read once."""

    def __init__(self, kafka, bucket, workload):
        self.bucket, self.folders, self.files = bucket, workload.folders, {}
        self.names = {topic: name for name, topic in workload.topics.items()}
        self.rows = {name: Counter() for name in [*workload.topics, *workload.folders]}
        self.newest = -1
        config = {"group.id": "faults", "isolation.level": "read_committed", "enable.auto.commit": False}
        self.consumer = Consumer(kafka.client(config | {"fetch.wait.max.ms": 100}))
        partitions = [(topic, number) for topic in self.names for number in range(kafka.partitions(topic))]
        self.consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions])

    def close(self):
        self.consumer.close()

    def add(self, name, rows):
        """No right answer has a row twice."""
        for row in bag(rows).elements():
            assert row not in self.rows[name], f"`{name}` has doubled {row}"
            self.rows[name][row] += 1

    def read_topics(self):
        while records := self.consumer.consume(10_000, 0):
            for record in (record for record in records if not record.error()):
                name, row = self.names[record.topic()], json.loads(record.value())
                self.add(name, [row])
                if name == "copy":
                    self.newest = max(self.newest, row["n"])

    def read_files(self):
        unlisted = set(self.files)
        for name in self.folders:
            for file in self.bucket.client.list_objects(self.bucket.name, f"out/{name}/part"):
                key = file.object_name
                if key not in self.files:
                    self.files[key] = file.etag
                    window = re.search(r"/part-(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)", key)
                    start = {"start": window[1]} if window else {}
                    lines = self.bucket.client.get_object(self.bucket.name, key).data.splitlines()
                    self.add(name, [json.loads(line) | start for line in lines])
                assert self.files[key] == file.etag, f"{key} changed after it was published"
                unlisted.discard(key)
        assert not unlisted, "published files are gone"


class Rig(ExitStack):
    """`pods` are the current pod set, by index. `hook` is the one that both proxies call."""

    def __init__(self, weirline, kafka, s3_port, bucket, kind, seed):
        super().__init__()
        self.kafka, self.bucket, self.hook = kafka, bucket, None
        self.pods, self.pod_set = [], 0
        with ExitStack() as stack:
            store = stack.enter_context(Proxy(StoreRelay, s3_port, self.intercept))
            broker = stack.enter_context(Proxy(KafkaRelay, kafka.port, self.intercept))
            weirline.env |= s3_env(f"http://{HOST}:{store.port}") | {"PIP_NO_INDEX": "1"}
            # A socket's path may have only about a hundred bytes.
            self.sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            weirline.env["TMPDIR"] = str(self.sockets)
            self.feed = stack.enter_context(Feed(kafka, seed, kind.per_second))
            self.workload = kind(kafka, self.feed, f"{HOST}:{broker.port}", bucket)
            self.output = stack.enter_context(closing(Output(kafka, bucket, self.workload)))
            self.job = stack.enter_context(Job(weirline, self.workload.pipeline))
            self.job.storage = f"{bucket.url}/state"
            self.push(stack.pop_all())

    def intercept(self, step, moment, port):
        hook = self.hook
        return hook and hook(step, moment, port)

    @contextmanager
    def hooked(self, hook):
        self.hook = hook
        try:
            yield
        finally:
            self.hook = None

    def start_pod_set(self, workers, threads=1):
        """The earlier pods are left as they are, and are returned."""
        self.pod_set, self.shape, old = self.pod_set + 1, (workers, threads), self.pods
        self.pods = [self.start_pod(index) for index in range(workers)]
        return old

    def start_pod(self, index):
        config = {"mode": "Streaming", "checkpointInterval": "200ms"}
        if self.workload.has_sdk:
            socket = Path(tempfile.mkdtemp(dir=self.sockets)) / "agent.sock"
            config["sdk"] = {"socket": str(socket), "memoryBytes": 2**30, "accelerators": 0, "mounts": []}
        return self.job.start(self.job.config(*self.shape, self.pod_set, **config), index)[0]

    def replace(self, pod):
        index = self.pods.index(pod)
        self.pods[index] = self.start_pod(index)

    def pod_at(self, port):
        """The pod that has a connection from this port."""
        for pod in self.pods:
            with suppress(psutil.NoSuchProcess):
                for process in [pod.process, *pod.process.children()]:
                    if any(connection.laddr.port == port for connection in process.net_connections("tcp4")):
                        return pod
        return None

    def attempt(self):
        """The number of the last attempt that the current coordinator has started."""
        return max((entry["attempt"] for entry in self.pods[0].logged("attempt started")), default=0)

    def wait(self, probe, what):
        """Meanwhile it reads the output, and restarts a coordinator that a rival has fenced. No other pod may end."""

        def look():
            self.output.read_topics()
            self.feed.published = self.output.newest
            for pod in [pod for pod in self.pods if pod.process.poll() is not None]:
                assert FENCED in pod.report_file.read_text(), pod.log_file.read_text()
                pod.kill()
                self.replace(pod)
            return probe()

        try:
            return wait_until(look, what, every=0.05)
        except TimeoutError as error:
            tails = [f"{pod.log_file}:\n{pod.log_file.read_text()[-3000:]}" for pod in self.pods]
            raise TimeoutError("\n".join([str(error), *tails])) from None

    def wait_for_progress(self):
        """Returns once an event that is yet to be produced has been read, checkpointed and published."""
        unborn = len(self.feed.events) + 1
        self.wait(lambda: self.output.newest >= unborn, "the job to make progress")

    def check(self):
        """Ends the input, and demands exactly the right output. Gives its number of rows."""
        expected = {name: bag(rows) for name, rows in self.workload.expected(self.feed, self.feed.end()).items()}
        found = self.output.rows
        # After a long run this takes a while, which must not count against the job.
        self.output.read_files()

        def is_whole():
            self.output.read_files()
            assert self.bucket.keys("state/late/") == [], "some events were taken for late"
            for name, rows in expected.items():
                wrong = list(found[name] - rows)
                assert not wrong, f"`{name}` has {len(wrong)} wrong rows, such as {wrong[:3]}"
            return found == expected

        try:
            self.wait(is_whole, "the last of the output")
        except TimeoutError as error:
            missing = {name: list(rows - found[name]) for name, rows in expected.items()}
            error.add_note("\n".join(f"`{name}` has lost {len(rows)}: {rows[:3]}" for name, rows in missing.items()))
            raise
        # A double could still be on its way.
        commits = len(self.pods[0].logged("checkpoint committed"))
        self.wait(lambda: len(self.pods[0].logged("checkpoint committed")) >= commits + 3, "more checkpoints")
        assert is_whole()
        for name, topic in self.workload.topics.items():
            assert bag(map(json.loads, self.kafka.values(topic))) == expected[name]
        return sum(rows.total() for rows in expected.values())
