"""A real Apache Kafka broker in KRaft mode, and what tests do with it. `tools/fetch kafka` gets its jars."""

import logging
import os
import socket
import subprocess
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import trustme
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from helpers import free_port, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weirline"
JARS = Path(os.environ.get("WEIRLINE_CACHE", CACHE)) / "kafka"
USER = "weirline-test"
PASSWORD = "weirline-test-password"
SECONDS = 120


class Kafka:
    """A broker that keeps its data and ports through restarts. As a context manager it is started, then killed.

    It listens on `host`: without security at `servers`, for SASL (PLAIN, SCRAM-SHA-512) over TLS at `sasl_servers`, and
    for mutual TLS at `tls_servers`. `authority` signs its certificate, and those that it accepts.
    """

    def __init__(self, folder: Path, host: str = "127.0.0.1", heap: str = "384m", fast_start: bool = True):
        self.folder, self.host = folder, host
        ports: set[int] = set()
        while len(ports) < 4:
            ports.add(free_port())
        self.port, sasl, tls, controller = ports
        self.servers, self.sasl_servers, self.tls_servers = (f"{host}:{port}" for port in (self.port, sasl, tls))
        self.authority = trustme.CA()
        self.process: subprocess.Popen[bytes] | None = None
        self.java = ["java", f"-Xmx{heap}", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", f"{JARS}/*"]
        self.java += ["-XX:TieredStopAtLevel=1"] if fast_start else []
        self.java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self.config = folder / "server.properties"
        folder.mkdir(parents=True, exist_ok=True)
        self.authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate = self.authority.issue_cert(host)
        self.config.write_text(self.properties(f"127.0.0.1:{controller}", certificate))
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        format = ["kafka.tools.StorageTool", "format", "-t", "weirline-test-cluster0", "-c", str(self.config)]
        subprocess.run([*self.java, *format, "--add-scram", scram], check=True, stdout=subprocess.DEVNULL)

    def properties(self, controller: str, certificate: trustme.LeafCert) -> str:
        listeners = f"PLAINTEXT://{self.servers},SASL_SSL://{self.sasl_servers},SSL://{self.tls_servers}"
        # Java reads only PKCS #8.
        pair = load_pem_private_key(certificate.private_key_pem.bytes(), None)
        key = pair.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (self.folder / "broker.pem").write_bytes(key + certificate.cert_chain_pems[0].bytes())
        security = "org.apache.kafka.common.security"
        return f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listeners={listeners},CONTROLLER://{controller}
            advertised.listeners={listeners}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT
            log.dirs={self.folder}/data
            auto.create.topics.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            log.cleaner.dedupe.buffer.size=8000000
            # Tests give records old timestamps, by which they would otherwise expire.
            log.retention.ms=-1
            producer.id.expiration.ms={2**31 - 1}
            # A killed broker cannot register again until its session has ended.
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=4000
            ssl.keystore.type=PEM
            ssl.keystore.location={self.folder}/broker.pem
            ssl.truststore.type=PEM
            ssl.truststore.location={self.folder}/ca.pem
            listener.name.ssl.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.sasl_ssl.plain.sasl.jaas.config=\\
                {security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
        """

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it answers. It does nothing to a broker that is running."""
        if self.process:
            return
        log = self.folder / "broker.log"
        with log.open("ab") as file:
            process = subprocess.Popen([*self.java, "kafka.Kafka", str(self.config)], stdout=file, stderr=file)
        self.process = process

        def listens() -> bool:
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((self.host, self.port)) == 0

        def answers() -> bool:
            # A client that asks too early may wait a minute, so each try has a new one.
            self.admin = AdminClient(self.client())
            try:
                return bool(self.admin.list_topics(timeout=2).brokers)
            except KafkaException:
                return False

        wait_until(listens, "the broker to listen")
        wait_until(answers, "the broker to answer")

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.stop()

    def client(self, more: dict[str, Any] | None = None) -> dict[str, Any]:
        """The config of a confluent_kafka client."""
        quick = {"reconnect.backoff.max.ms": 200, "logger": logging.getLogger("kafka")}
        return {"bootstrap.servers": self.servers} | quick | (more or {})

    def topic(self, partitions: int = 1, name: str | None = None, config: dict[str, str] | None = None) -> str:
        """Creates a topic, and gives its name."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        self.admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result(SECONDS)
        wait_until(lambda: self.partitions(name) == partitions, "the new topic")
        return name

    def partitions(self, topic: str) -> int:
        found = self.admin.list_topics(topic, timeout=SECONDS).topics[topic]
        return sum(partition.leader >= 0 for partition in found.partitions.values())

    def grow(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(SECONDS)
        wait_until(lambda: self.partitions(topic) == partitions, "the new partitions")

    def configure(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result(SECONDS)

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(SECONDS)
        wait_until(lambda: self.partitions(topic) == 0, "the topic to go")

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        for deleted in self.admin.delete_records([TopicPartition(topic, partition, before)]).values():
            deleted.result(SECONDS)

    def produce(self, topic: str, values: Iterable[bytes | str | None], **fields: Any) -> None:
        """Returns once all are stored. `fields` are `partition`, `key`, `timestamp` and `headers`."""
        errors: set[str] = set()
        producer = Producer(self.client({"enable.idempotence": True, "queue.buffering.max.messages": 0}))
        for value in values:
            producer.produce(topic, value, on_delivery=lambda error, _: errors.add(str(error)), **fields)
        assert producer.flush(SECONDS) == 0 and errors <= {"None"}, errors

    def read(self, topic: str) -> list[Message]:
        """The committed records that the topic has now, each partition's in order."""
        config = {"group.id": "tests", "isolation.level": "read_committed", "enable.auto.commit": False}
        consumer = Consumer(self.client(config | {"enable.partition.eof": True, "fetch.wait.max.ms": 10}))
        unread = set(range(wait_until(lambda: self.partitions(topic), "the topic's leaders")))
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        records = []
        try:
            while unread:
                record = consumer.poll(SECONDS)
                assert record is not None, f"waited {SECONDS} s to read {topic}"
                if (error := record.error()) is None:
                    records.append(record)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread -= {record.partition()}
                else:
                    raise KafkaException(error)
        finally:
            consumer.close()
        return records

    def values(self, topic: str) -> list[bytes | None]:
        return [record.value() for record in self.read(topic)]

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """The offsets that a consumer group has committed, by partition."""
        consumer = Consumer(self.client({"group.id": group}))
        try:
            asked = [TopicPartition(topic, partition) for partition in range(self.partitions(topic))]
            return {one.partition: one.offset for one in consumer.committed(asked, SECONDS) if one.offset >= 0}
        finally:
            consumer.close()
