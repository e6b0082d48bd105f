"""The faults. Each returns only once it has seen that it happened, and leaves the job free to recover."""

import itertools
import random
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from signal import SIGCONT, SIGSTOP

import psutil

from proxies import CUT, KAFKA_STEPS, MOMENTS, STORE_STEPS

# The store's client tries again after the first three. 403 gets through to the job, as they would if they went on.
FAILURES = [CUT, 500, 503, 403]


@contextmanager
def new_attempt(rig):
    before = rig.attempt()
    yield
    rig.wait(lambda: rig.attempt() > before, "a new attempt")


def kill(rig, pod):
    with new_attempt(rig):
        pod.kill()
        rig.replace(pod)


def kill_attempt(rig, draw):
    with new_attempt(rig):
        draw.choice(rig.pods).child().kill()


def kill_worker(rig, draw):
    kill(rig, draw.choice(rig.pods[1:]))


def kill_coordinator(rig, _):
    kill(rig, rig.pods[0])


def kill_harness(rig, draw):
    agent = draw.choice(rig.pods).containers[1]

    def harness_other_than(known):
        for process in agent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process != known and "sdk_worker_main" in str(process.cmdline()):
                    return process
        return None

    victim = rig.wait(partial(harness_other_than, None), "a harness")
    victim.kill()
    rig.wait(partial(harness_other_than, victim), "a new harness")


def freeze_worker(rig, draw):
    stale = draw.choice(rig.pods[1:])
    attempt = stale.child()
    with new_attempt(rig):
        stale.signal(SIGSTOP)
        rig.replace(stale)
    rig.wait_for_progress()
    stale.signal(SIGCONT)
    rig.wait(lambda: not attempt.is_running(), "the stale attempt to end")
    stale.kill()


def freeze_coordinator(rig, _):
    """Its replacement is of the same pod set, so whichever of the two claims the store last has the job."""
    stale = rig.pods[0]
    with new_attempt(rig):
        stale.signal(SIGSTOP)
        rig.replace(stale)
    rig.wait_for_progress()
    rival = rig.pods[0]
    stale.signal(SIGCONT)
    rig.wait(lambda: stale.process.poll() or rival.process.poll(), "one of the coordinators to give way")
    stale.kill()


def take_over(rig, workers, threads):
    """Starts a new pod set beside the old one, which is given back once the new one has published something."""
    with new_attempt(rig):
        old = rig.start_pod_set(workers, threads)
    rig.wait_for_progress()
    return old


def retire(rig, old):
    """Lets a replaced pod set do what harm it can. Were it not fenced, it would go on committing and publishing."""
    commits = partial(old[0].logged, "checkpoint committed")
    enough = len(commits()) + 5
    rig.wait(lambda: old[0].process.poll() or len(commits()) >= enough, "the old coordinator to be fenced")
    for pod in old:
        pod.kill()


def rescale(rig, draw):
    shapes = [(2, 1), (3, 1)] if rig.workload.has_sdk else [(2, 1), (3, 1), (2, 2)]
    retire(rig, take_over(rig, *draw.choice([shape for shape in shapes if shape[0] != len(rig.pods)])))


def restart_broker(rig, _):
    rig.kafka.kill()
    rig.kafka.start()


def disturb_store(rig, draw, harm):
    """Harms twenty requests, before or after they take effect."""
    # `draw` must not depend on how many requests there are.
    chance, harmed = random.Random(draw.random()), []

    def hook(step, *_):
        if step in KAFKA_STEPS or len(harmed) >= 20 or chance.random() > 1 / 6:
            return None
        harmed.append(step)
        return harm(chance)

    with rig.hooked(hook):
        rig.wait(lambda: len(harmed) >= 20, "requests to the store")


def fail_store(rig, draw):
    disturb_store(rig, draw, lambda chance: chance.choice(FAILURES[:-1]))


def delay_store(rig, draw):
    disturb_store(rig, draw, lambda chance: time.sleep(chance.random() * 0.3))


def cut_off_store(rig, _):
    """Fails every request until the store's client has given up on one."""
    retries = partial(rig.pods[0].logged, "trying again")
    before = len(retries())
    with new_attempt(rig), rig.hooked(lambda step, *_: None if step in KAFKA_STEPS else 503):
        rig.wait(lambda: len(retries()) > before, "the attempt to fail")


@contextmanager
def caught(rig, step, moment, failure):
    """Holds the next request of that step, and gives the pod that made it. It then fails, or with None goes on."""
    callers, lock, released = [], threading.Lock(), threading.Event()

    def hook(*request):
        if request[:2] != (step, moment):
            return None
        with lock:
            if callers or not (pod := rig.pod_at(request[2])):
                return None
            callers.append(pod)
        released.wait()
        return failure

    try:
        with rig.hooked(hook):
            rig.wait(lambda: callers, f"a {step}")
        yield callers[0]
    finally:
        released.set()


def kill_at(step, moment, rig, _):
    with new_attempt(rig), caught(rig, step, moment, CUT) as pod:
        pod.kill()
        rig.replace(pod)


def kill_in_recovery(rig, draw):
    """Kills a pod, and then the first that gets to some step while it restores and publishes again."""
    kill(rig, draw.choice(rig.pods))
    kill_at(draw.choice(STORE_STEPS + KAFKA_STEPS), draw.choice(MOMENTS), rig, draw)


def freeze_at(step, moment, rig, draw):
    """The request, or its answer, arrives after another pod set has taken over."""
    with caught(rig, step, moment, None) as pod:
        pod.signal(SIGSTOP)
        old = take_over(rig, draw.choice([2, 3]), 1)
    pod.signal(SIGCONT)
    retire(rig, old)


def fail_at(step, moment, rig, draw):
    with caught(rig, step, moment, draw.choice(FAILURES)):
        pass


def named(*faults):
    return {fault.__name__.replace("_", " "): fault for fault in faults}


def at(step):
    ways = {"kill": kill_at, "freeze": freeze_at, "fail": fail_at}
    return {f"{way} {moment} {step}": partial(ways[way], step, moment) for way in ways for moment in MOMENTS}


# A round of a long run has one fault from each of these groups. The slow ones share a group.
NATIVE = [
    *map(named, [kill_attempt, kill_worker, kill_coordinator, kill_in_recovery, rescale, fail_store, delay_store]),
    named(freeze_worker, freeze_coordinator),
    named(restart_broker, cut_off_store),
    *map(at, STORE_STEPS + KAFKA_STEPS),
]
PYTHON = [
    named(kill_harness),
    named(kill_attempt, kill_worker, kill_coordinator, rescale),
    at("manifest PUT") | at("SST upload") | at("Kafka commit") | named(fail_store, freeze_worker, restart_broker),
]
SHORT_NATIVE = [
    "kill attempt",
    "kill worker",
    "freeze worker",
    "rescale",
    "restart broker",
    "fail store",
    "delay store",
    # These three are the coordinator's steps.
    "kill after manifest PUT",
    "freeze before manifest PUT",
    "fail after manifest PUT",
    "kill after file copy",
    "kill after Kafka commit",
]
SHORT_PYTHON = ["kill harness", "kill coordinator"]


def short_run(groups, names, draw):
    known = {name: fault for group in groups for name, fault in group.items()}
    return [(name, known[name]) for name in draw.sample(names, len(names))]


def long_run(groups, count, draw):
    """Names and faults, round after round. A group repeats none of its faults before all have had their turn."""
    turns = [itertools.cycle(draw.sample(list(group.items()), len(group))) for group in groups]
    rounds = (next(turn) for _ in itertools.count() for turn in draw.sample(turns, len(turns)))
    return list(itertools.islice(rounds, count))


def schedule(in_python, total, draw):
    """One job's share of `total` faults, or without that its short run."""
    groups = PYTHON if in_python else NATIVE
    if total is None:
        return short_run(groups, SHORT_PYTHON if in_python else SHORT_NATIVE, draw)
    of_python = total * len(PYTHON) // len(PYTHON + NATIVE)
    return long_run(groups, of_python if in_python else total - of_python, draw)
