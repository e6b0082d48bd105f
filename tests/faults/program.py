"""The Python job of the fault test: a copy, balances from state and timers, and a GroupByKey, each to a topic."""

import json
import sys

import apache_beam as beam
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.transforms import userstate

PERIOD = 10


class Balances(beam.DoFn):
    """At the end of each period in which a user has events, gives the sum of all of them up to then."""

    PENDING = userstate.BagStateSpec("pending", beam.coders.PickleCoder())
    BALANCE = userstate.ReadModifyWriteStateSpec("balance", beam.coders.VarIntCoder())
    DUE = userstate.TimerSpec("due", userstate.TimeDomain.WATERMARK)
    PENDING_PARAM, DUE_PARAM = beam.DoFn.StateParam(PENDING), beam.DoFn.TimerParam(DUE)
    BALANCE_PARAM = beam.DoFn.StateParam(BALANCE)

    def process(self, pair, time=beam.DoFn.TimestampParam, pending=PENDING_PARAM, due=DUE_PARAM):
        end = (time.seconds() // PERIOD + 1) * PERIOD
        pending.add((end, pair[1]))
        due.set(end, dynamic_timer_tag=str(end))

    @userstate.on_timer(DUE)
    def settle(self, user=beam.DoFn.KeyParam, time=beam.DoFn.TimestampParam, pending=PENDING_PARAM, kept=BALANCE_PARAM):
        balance, events = kept.read() or 0, list(pending.read())
        pending.clear()
        for end, n in events:
            if end <= time.seconds():
                balance += n
            else:
                pending.add((end, n))
        kept.write(balance)
        yield {"user": user, "end": time.seconds(), "balance": balance}


def describe(group, window=beam.DoFn.WindowParam):
    return {"user": group[0], "start": window.start.seconds(), "numbers": sorted(group[1])}


if __name__ == "__main__":
    source_servers, source, sink_servers, *sinks = sys.argv[1:]
    config = {"bootstrap.servers": source_servers, "auto.offset.reset": "earliest"}
    with beam.Pipeline(runner="PortableRunner") as pipeline:
        records = pipeline | ReadFromKafka(config, [source], timestamp_policy=ReadFromKafka.create_time_policy)
        events = records | "Parse" >> beam.Map(lambda record: json.loads(record[1]))
        pairs = events | beam.Map(lambda event: (event["user"], event["n"])).with_output_types(tuple[str, int])
        balances = pairs | beam.ParDo(Balances())
        groups = pairs | beam.WindowInto(beam.window.FixedWindows(PERIOD)) | beam.GroupByKey() | beam.Map(describe)
        for sink, rows in zip(sinks, [events, balances, groups], strict=True):
            encode = beam.Map(lambda row: (b"", json.dumps(row).encode())).with_output_types(tuple[bytes, bytes])
            _ = rows | f"Encode {sink}" >> encode | sink >> WriteToKafka({"bootstrap.servers": sink_servers}, sink)
