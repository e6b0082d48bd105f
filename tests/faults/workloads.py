"""The events of the fault test, its two jobs, and their right answers, worked out in plain Python."""

import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Producer

from helpers import composite, step, window

PARTITIONS = 5
# Event time runs this many times as fast as the clock.
SPEED = 10
DISORDER = 4
PERIOD = 10
GAP = 3
# No run is long enough to end a window of this size, so its state lives through every fault.
AGE = 5 * 24 * 3600
# Watermarks stop at the clock, and a restarted broker doubles the retries of a producer whose timestamps have expired.
START = (int(time.time()) // AGE - 3) * AGE + PERIOD


class Feed:
    """Produces numbered events until it is stopped. The seed decides what they are, and the clock how many.

    While it is far ahead of `published` it slows down, so that the job can catch up on a busy machine.
    """

    def __init__(self, kafka, seed, per_second):
        self.topic = kafka.topic(PARTITIONS)
        self.per_second, self.draw = per_second, random.Random(seed)
        self.events, self.published, self.done = [], -1, threading.Event()
        self.producer = Producer(kafka.client({"enable.idempotence": True, "message.timeout.ms": 0}))
        self.thread = threading.Thread(target=self.flow)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.thread.join()

    def second(self, n):
        """The time of an event's record. The `ts` in it is out of order."""
        return START + n * SPEED // self.per_second

    def flow(self):
        while not self.done.wait(0.5 if len(self.events) - self.published > 2 * self.per_second else 0.1):
            for _ in range(self.per_second // 10):
                n, user = len(self.events), f"u{int(self.draw.random() ** 2 * self.per_second / 5)}"
                event = {"n": n, "user": user, "ts": self.second(n) - self.draw.randrange(DISORDER)}
                self.send(event, n % PARTITIONS, self.second(n))
                self.events.append(event)

    def send(self, event, partition, second):
        self.producer.produce(self.topic, json.dumps(event), partition=partition, timestamp=second * 1000)
        self.producer.poll(0)

    def end(self):
        """Closes every window with a far later event in each partition, and gives those."""
        self.__exit__()
        last = [{"n": -1 - partition, "user": "last", "ts": START + 2 * AGE} for partition in range(PARTITIONS)]
        for partition, event in enumerate(last):
            self.send(event, partition, event["ts"])
        assert self.producer.flush(120) == 0
        return last


def grouped(events, key):
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups


def total(events):
    return {"user": events[0]["user"], "count": len(events), "sum": sum(event["n"] for event in events)}


def sessions(events):
    found, latest = [], {}
    for event in sorted(events, key=lambda event: event["ts"]):
        session = latest.get(event["user"])
        if not session or event["ts"] - session[-1]["ts"] >= GAP:
            session = latest[event["user"]] = []
            found.append(session)
        session.append(event)
    return found


class Native:
    """`topics` and `folders` are its outputs. A row in a window's file is given that window's `start`."""

    per_second = 200
    has_sdk = False
    folders = ["rolled", "windowed", "fixed", "ages"]

    def __init__(self, kafka, feed, sink_servers, bucket):
        self.topics = {name: kafka.topic(2) for name in ("copy", "sessions")}
        schema = {"type": "object", "properties": {"n": "integer", "user": "string", "ts": "integer"}}
        source = {"bootstrap_servers": kafka.servers, "topic": feed.topic, "format": "JSON", "schema": schema}
        totals = {"count": {"fn": "count", "value": "n"}, "sum": {"fn": "sum", "value": "n"}}

        def to_kafka(name, input):
            config = {"bootstrap_servers": sink_servers, "topic": self.topics[name], "format": "JSON"}
            return step("WriteToKafka", name, input, **config)

        def to_files(name, input):
            return step("WriteToJson", name, input, path=f"{bucket.url}/out/{name}/part")

        def combine(name, **windowing):
            return step("Combine", name, "Time", group_by="user", combine=totals) | {"windowing": windowing}

        steps = [
            step("ReadFromKafka", "Read", auto_offset_reset_config="earliest", idle_timeout="1h", **source),
            step("AssignTimestamps", "Time", "Read", timestamp="ts", max_out_of_order=f"{DISORDER}s"),
            to_kafka("copy", "Time"),
            to_files("rolled", "Time"),
            window(type="fixed", size=f"{3 * PERIOD}s") | {"name": "Window", "input": "Time"},
            to_files("windowed", "Window"),
            combine("Fixed", type="fixed", size=f"{PERIOD}s"),
            to_files("fixed", "Fixed"),
            combine("Ages", type="fixed", size=f"{AGE}s"),
            to_files("ages", "Ages"),
            combine("Sessions", type="sessions", gap=f"{GAP}s"),
            to_kafka("sessions", "Sessions"),
        ]
        self.pipeline = {"yaml": composite(*steps)}

    def expected(self, feed, last):
        def start(event, size):
            return datetime.fromtimestamp(event["ts"] // size * size, UTC).strftime("%FT%T")

        def totals(size):
            groups = grouped(feed.events, lambda event: (start(event, size), event["user"]))
            return [total(events) | {"start": start} for (start, _), events in groups.items()]

        return {
            "copy": feed.events + last,
            "rolled": feed.events + last,
            "windowed": [event | {"start": start(event, 3 * PERIOD)} for event in feed.events],
            "fixed": totals(PERIOD),
            "ages": totals(AGE),
            "sessions": list(map(total, sessions(feed.events))),
        }


class Python:
    per_second = 50
    has_sdk = True
    folders = []

    def __init__(self, kafka, feed, sink_servers, bucket):
        self.topics = {name: kafka.topic() for name in ("copy", "balances", "groups")}
        command = [sys.executable, str(Path(__file__).with_name("program.py"))]
        args = [kafka.servers, feed.topic, sink_servers, *self.topics.values()]
        self.pipeline = {"program": {"command": command, "args": args}}

    def expected(self, feed, last):
        periods = grouped(feed.events, lambda event: (feed.second(event["n"]) // PERIOD * PERIOD, event["user"]))
        groups, balances, balance = [], [], Counter()
        for (start, user), events in sorted(periods.items()):
            numbers = [event["n"] for event in events]
            balance[user] += sum(numbers)
            groups.append({"user": user, "start": start, "numbers": numbers})
            balances.append({"user": user, "end": start + PERIOD, "balance": balance[user]})
        return {"copy": feed.events + last, "balances": balances, "groups": groups}
