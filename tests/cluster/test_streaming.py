"""Streaming jobs, with a real broker that runs on this machine."""

import json
import shutil
import socket
from collections import defaultdict
from datetime import UTC, datetime

import pyarrow.parquet
import pytest
import yaml
from confluent_kafka import Producer

from helpers import EXAMPLES, bag, chain, step, wait_until
from kafka import JARS, PASSWORD, SECONDS, USER, Kafka
from kube import conditions, job, true_conditions

ORDERS = "kafka-to-parquet"
PARTITIONS = 3


@pytest.fixture(scope="module")
def broker(operator, unavailable, tmp_path_factory):
    """Not yet started. It listens on the address that this machine has on its way to the node, which pods can reach."""
    if not (JARS.exists() and shutil.which("java")):
        unavailable("Kafka tests need Java 17 and a broker; `make test` gets the broker with Maven")
    addresses = operator.get("nodes")["items"][0]["status"]["addresses"]
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((next(each["address"] for each in addresses if each["type"] == "InternalIP"), 1))
        kafka = Kafka(tmp_path_factory.mktemp("kafka"), route.getsockname()[0])
    yield kafka
    kafka.kill()


def example(name, **parameters):
    resource = yaml.safe_load((EXAMPLES / name / "job.yaml").read_text())
    resource["spec"]["graph"]["parameters"] |= parameters
    resource["spec"]["checkpointInterval"] = "300ms"
    return resource


def status_when(ns, name, holds, what):
    def reached():
        status = ns.status(name)
        assert status.get("phase") != "Failed", status
        return status if holds(status) else None

    return wait_until(reached, what, every=0.3)


def wait_for_reason(ns, name, reason):
    return status_when(ns, name, lambda status: conditions(status).get("Ready", {}).get("reason") == reason, reason)


def moment(second):
    return datetime.fromtimestamp(second, UTC).strftime("%FT%TZ")


class Shops:
    """Makes a minute of orders at a time, and knows what the example must make of them."""

    def __init__(self, broker, s3, folder):
        self.broker, self.s3, self.folder = broker, s3, folder
        self.minute, self.bad, self.cents = 0, [], defaultdict(list)
        broker.topic(PARTITIONS, "orders")
        broker.topic(1, "orders-dead-letters")
        # A new one takes most of a second to get its ID.
        self.producer = Producer(broker.client({"enable.idempotence": True}))

    def send(self, values, partition=0):
        for value in values:
            self.producer.produce("orders", value, partition=partition)
        assert self.producer.flush(SECONDS) == 0

    def trade(self):
        """Closes the minute before, and leaves this one open, so that there is always state to lose."""
        for partition in range(PARTITIONS):
            orders = []
            for second in range(60):
                shop, cents = f"shop-{(second + partition) % 7}", self.minute * 1000 + second * (partition + 1)
                orders.append(json.dumps({"shop": shop, "cents": cents, "time": moment(self.minute * 60 + second)}))
                self.cents[self.minute, shop].append(cents)
            self.bad.append(f"not an order {self.minute} {partition}")
            self.send([self.bad[-1], *orders], partition)
        self.minute += 1

    def published(self):
        self.s3.download("out/sales", self.folder)
        return [
            row | {"start": file.name.removeprefix("sales-")[:19] + "Z"}
            for file in self.folder.glob("out/sales*")
            for row in pyarrow.parquet.read_table(file).to_pylist()
        ]

    def check(self):
        expected = [
            {"shop": shop, "orders": len(cents), "cents": sum(cents), "start": moment(minute * 60)}
            for (minute, shop), cents in self.cents.items()
            if minute < self.minute - 1
        ]
        wait_until(lambda: len(self.published()) >= len(expected), f"{len(expected)} sums", every=0.3)
        assert bag(self.published()) == bag(expected)
        wait_until(lambda: len(self.broker.values("orders-dead-letters")) >= len(self.bad), "the dead letters")
        letters = [json.loads(letter)["element"] for letter in self.broker.values("orders-dead-letters")]
        assert bag(letters) == bag(self.bad)


def test_kafka_to_parquet_stays_exact_whatever_happens_to_the_job(ns, operator, s3, broker, tmp_path):
    secret = {"username": USER, "password": PASSWORD, "ca.pem": broker.authority.cert_pem.bytes().decode()}
    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kafka"}, "stringData": secret})
    resource = example(ORDERS, servers=broker.sasl_servers, output=f"{s3.url}/out/sales")
    spec = resource["spec"]
    spec["storage"] = {"url": f"{s3.url}/state"}
    spec["workers"]["envFrom"] = [{"secretRef": {"name": "s3"}}]
    ns.apply(resource)

    status = status_when(ns, ORDERS, lambda status: broker.sasl_servers in str(status), "the broker to be named")
    assert (true_conditions(status), conditions(status)["Stalled"]["reason"]) == ({"Stalled"}, "StepBlocked")
    assert status["failedStep"]["name"] in ("ReadOrders", "WriteUnreadable", "WriteUndated")
    broker.start()
    shops = Shops(broker, s3, tmp_path)
    shops.trade()
    shops.trade()
    shops.send(['{"shop": "undated"}'])
    shops.bad.append({"shop": "undated", "cents": None, "time": None})
    shops.check()
    assert "failedStep" not in wait_for_reason(ns, ORDERS, "Running")

    for index in [1, 0]:
        shops.trade()
        ns.kubectl("delete", "pod", "--selector", f"weirline.dev/worker={index}", "--wait=false")
        shops.trade()
        shops.check()
    wait_for_reason(ns, ORDERS, "Running")

    with operator.operator_down():
        shops.trade()
        shops.check()

    shops.send([json.dumps({"shop": "tardy", "cents": 1, "time": moment(5)})])
    late = status_when(ns, ORDERS, lambda status: "late" in status, "a late record")["late"]
    [key] = wait_until(lambda: s3.keys(late["url"].removeprefix(f"{s3.url}/") + "/SumByShop/part"), "the late file")
    assert (late["records"], json.loads(s3.download(key, tmp_path).read_text())["element"]["shop"]) == (1, "tardy")
    status = ns.status(ORDERS)
    assert status["watermark"].startswith(moment((shops.minute - 1) * 60)[:17]), status
    assert status["backlog"].keys() == {"records", "bytes"}

    state = status["storage"]["stateId"]
    new_graph = {"graph": {"parameters": {"orders": "other"}}}
    for change, refusal in [
        (new_graph, f"{{emptyInsteadOf: {state}}}"),
        ({"mode": "Batch"}, "cannot change"),
        ({"storage": None}, "state cannot move"),
        (new_graph | {"restoreFrom": {"emptyInsteadOf": state}}, None),
    ]:
        result = ns.call("patch", "pj", ORDERS, "--dry-run=server", "--type=merge", "-p", json.dumps({"spec": change}))
        assert refusal in result.stderr if refusal else result.returncode == 0, result.stderr

    spec["autoscaling"]["initialWorkers"] = 1
    ns.apply(resource)
    status = wait_for_reason(ns, ORDERS, "Running")
    assert (status["run"], status["podSet"], status["workers"]["current"]) == (1, 2, 1)
    shops.trade()
    shops.check()

    ns.kubectl("delete", "pj", ORDERS)
    ns.apply(resource)
    status = wait_for_reason(ns, ORDERS, "RetainedState")
    assert f"{{state: {state}}}" in conditions(status)["Stalled"]["message"]
    spec["restoreFrom"] = {"state": state}
    ns.apply(resource)
    assert wait_for_reason(ns, ORDERS, "Running")["storage"]["stateId"] == state
    shops.trade()
    shops.check()


def test_sessions_in_python(ns, broker, python_images):
    broker.start()
    clicks, sessions = broker.topic(), broker.topic()
    producer = Producer(broker.client({"enable.idempotence": True}))
    # The gap is 600 s. The last click only ends the others' sessions.
    for user, page, second in [
        ("ada", "/", 100),
        ("alan", "/", 200),
        ("ada", "/weirs", 600),
        (None, "/", 700),
        ("ada", "/", 1100),
        ("alan", "/locks", 1200),
        ("grace", "/", 9000),
    ]:
        producer.produce(clicks, page, key=user, timestamp=second * 1000)
    assert producer.flush(SECONDS) == 0
    ns.apply(example("sessions-python", servers=broker.servers, clicks=clicks, sessions=sessions))

    def ended():
        assert ns.status("sessions-python").get("phase") != "Failed"
        return records if len(records := broker.read(sessions)) >= 3 else None

    records = wait_until(ended, "three sessions", seconds=300, every=0.5)
    assert bag(json.loads(record.value()) | {"user": record.key().decode()} for record in records) == bag(
        [
            {"user": "ada", "start": moment(100), "clicks": 3, "pages": 2},
            {"user": "alan", "start": moment(200), "clicks": 1, "pages": 1},
            {"user": "alan", "start": moment(1200), "clicks": 1, "pages": 1},
        ]
    )


def test_a_streams_claim_outlives_it_and_a_stream_that_has_ended_holds_up_no_other(ns):
    watch = step("ReadFromText", path="in/*", watch_interval="1s")
    ns.apply(job(pipeline=chain(watch, step("LogForTesting")), mode="Streaming", checkpointInterval="100ms"))
    storage = status_when(ns, "job", lambda status: status.get("checkpoints"), "a checkpoint")["storage"]
    ns.kubectl("delete", "pj", "job")

    ns.apply(job(mode="Streaming"))
    message = conditions(wait_for_reason(ns, "job", "RetainedState"))["Stalled"]["message"]
    assert "put back the spec.graph" in message and f"{{emptyInsteadOf: {storage['stateId']}}}" in message
    ns.apply(job(mode="Streaming", restoreFrom={"emptyInsteadOf": storage["stateId"]}))
    assert ns.wait_for_phase("Succeeded")["records"]["written"] == 2

    ns.kubectl("delete", "pj", "job")
    ns.apply(job(mode="Streaming"))
    assert ns.wait_for_phase("Succeeded")["storage"]["claimName"] == storage["claimName"]
