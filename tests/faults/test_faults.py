"""Streaming jobs give exactly the right output through seeded faults. docs/testing.md describes the test."""

import random
import sys
import time

import pytest

from faults import schedule
from rig import Rig
from workloads import Native, Python


# Every wait has a deadline of its own, and a long run takes as long as it takes.
@pytest.mark.timeout(0)
@pytest.mark.parametrize("kind", [Native, Python])
def test_nothing_is_lost_doubled_or_late(weirline, kafka, s3_port, s3, unavailable, request, kind):
    if sys.platform != "linux":
        unavailable("workers on one machine need Linux, where all of 127.0.0.0/8 is loopback")
    seed = request.config.getoption("--seed")
    draw = random.Random(seed)
    planned = schedule(kind is Python, request.config.getoption("--faults"), draw)
    with Rig(weirline, kafka, s3_port, s3, kind, seed) as rig:
        rig.start_pod_set(workers=2)
        rig.wait_for_progress()
        for number, (name, fault) in enumerate(planned, 1):
            began = time.monotonic()
            print(f"\n{time.strftime('%T')} {kind.__name__} {number}/{len(planned)}: {name}", end="", flush=True)
            # So that faults come at any point between two checkpoints.
            time.sleep(draw.random() * 0.2)
            fault(rig, draw)
            rig.wait_for_progress()
            print(f", {time.monotonic() - began:.1f} s", end="")
            request.node.user_properties.append(("fault", f"{kind.__name__}: {name}"))
        print(f"\n{rig.check()} rows are right, from {len(rig.feed.events)} events")
