"""Runs the tests that ship in the apache-beam wheel against `weirline serve`, or any other Beam job service.

  beam_suite.py --weirline BINARY --workers 3 portable     PortableRunnerTest
  beam_suite.py --weirline BINARY validates-runner         the tests marked it_validatesrunner
  beam_suite.py --weirline BINARY large                    the larger modules
  beam_suite.py --endpoint HOST:PORT transforms.window_test ...

The last line is 'N passed, N failed, N skipped'. A test that submitted no job says nothing about the runner, so it is
counted as skipped. Beam's assertions run inside the job, so a job that ends DONE without having called its assert_that
matchers is counted as failed.
"""

import argparse
import importlib
import json
import logging
import os
import re
import signal
import sys
import tempfile
import time
import unittest
import unittest.mock
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

import grpc
import pytest
from apache_beam.options.pipeline_options import PortableOptions, StandardOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.runners.direct import direct_runner
from apache_beam.runners.portability import portable_runner, prism_runner
from apache_beam.testing import util as testing_util
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.utils import subprocess_server

from job_server import serve

# The modules that hold it_validatesrunner tests, less the ones that need a cloud.
VALIDATES_RUNNER = [
    "pipeline_test",
    "metrics.metric_test",
    "ml.inference.base_test",
    *(f"runners.portability.fn_api_runner.{name}_test" for name in ["fn_runner", "translations"]),
    *(f"transforms.{name}_lifecycle_test" for name in ["combinefn", "dofn"]),
    *(f"transforms.{name}_test" for name in ["combiners", "deduplicate", "ptransform", "sideinputs", "util"]),
]
LARGE = [
    *(f"transforms.{name}_test" for name in ["ptransform", "util", "combiners", "trigger", "userstate"]),
    *(f"transforms.{name}_test" for name in ["sideinputs", "window"]),
    *(f"dataframe.{name}_test" for name in ["transforms", "convert", "schemas"]),
    *(f"yaml.yaml_{name}_test" for name in ["transform", "mapping", "combine", "udf", "testing"]),
    "yaml.programming_guide_test",
]
LEFT_OUT = [
    # These call a cloud's secret manager.
    "GroupByEncryptedKeyTest|gbek",
    # These fail before they submit a job: the first for want of pytest's fixtures, the second on any runner.
    r"LogElementsTest\.test_(stdout_logs|setting_level_uses)",
    "timestamp_combiner_custom_timestamping_earliest_1",
]


@dataclass
class Job:
    service: Any
    id: str
    markers: list[Path]

    def uncalled_matchers(self) -> int:
        missing = sum(not marker.exists() for marker in self.markers)
        request = job_api.GetJobStateRequest(job_id=self.id)
        return missing if missing and self.service.GetState(request, timeout=5).state == job_api.JobState.DONE else 0

    def cancel(self) -> None:
        with suppress(grpc.RpcError):
            self.service.Cancel(job_api.CancelJobRequest(job_id=self.id), timeout=5)


class Witness:
    """Records the jobs that reach the endpoint, and makes each assert_that matcher leave a file when it is called."""

    def __init__(self, endpoint: str, folder: Path) -> None:
        self.jobs: list[Job] = []
        # Those of the pipeline under construction.
        self.markers: list[Path] = []
        submit, assert_that = portable_runner.JobServiceHandle.submit, testing_util.assert_that

        def recorded_submit(handle: Any, pipeline: Any) -> Any:
            result = submit(handle, pipeline)
            if handle.options.view_as(PortableOptions).job_endpoint == endpoint:
                self.jobs.append(Job(handle.job_service, result[0], self.markers))
            self.markers = []
            return result

        def witnessed_assert_that(actual: Any, matcher: Any, *more: Any, **named: Any) -> Any:
            marker = folder / uuid.uuid4().hex
            # Beam decides this by the matcher's type, which the wrapper hides.
            if isinstance(matcher, testing_util._EqualToPerWindowMatcher):
                named.update(reify_windows=True, use_global_window=True)

            def witnessed(values: Any) -> Any:
                marker.touch()
                return matcher(values)

            result = assert_that(actual, witnessed, *more, **named)
            self.markers.append(marker)
            return result

        portable_runner.JobServiceHandle.submit = recorded_submit
        testing_util.assert_that = witnessed_assert_that


def aim_at(endpoint: str) -> None:
    """Sends pipelines that name no runner to the endpoint, and forbids downloads."""

    def redirected(_: Any, pipeline: Any, options: Any) -> Any:
        options.view_as(PortableOptions).job_endpoint = endpoint
        options.view_as(PortableOptions).environment_type = "LOOPBACK"
        return portable_runner.PortableRunner().run_pipeline(pipeline, options)

    def refuse(*_: Any) -> NoReturn:
        raise unittest.SkipTest("needs a jar or the Prism binary")

    def no_download(url: str, *_: Any, **__: Any) -> str:
        return url if subprocess_server.is_service_endpoint(url) or Path(url).exists() else refuse()

    flags = f"--runner=PortableRunner --job_endpoint={endpoint} --environment_type=LOOPBACK"
    TestPipeline.pytest_test_pipeline_options = flags
    direct_runner.SwitchingDirectRunner.run_pipeline = redirected
    prism_runner.PrismRunner.default_job_server = refuse
    subprocess_server.JavaJarServer.local_jar = staticmethod(no_download)


def leaves(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from leaves(item) if isinstance(item, unittest.TestSuite) else [item]


def portable_cases(endpoint: str, streaming: bool) -> Iterator[unittest.TestCase]:
    # Importing this module would otherwise query the local Docker daemon.
    with unittest.mock.patch("subprocess.check_output", side_effect=OSError):
        from apache_beam.runners.portability.portable_runner_test import PortableRunnerTest

    # The name matters: Beam skips three timer tests in the classes that it knows.
    class EndpointTest(PortableRunnerTest):
        @classmethod
        def _create_job_endpoint(cls) -> str:
            return endpoint

        def create_options(self) -> Any:
            options = super().create_options()
            options.view_as(PortableOptions).environment_type = "LOOPBACK"
            options.view_as(StandardOptions).streaming = streaming
            return options

    return leaves(unittest.defaultTestLoader.loadTestsFromTestCase(EndpointTest))


def module_cases(modules: Iterable[str]) -> Iterator[tuple[str, unittest.TestCase]]:
    for module in modules:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"apache_beam.{module}"))
        yield from ((module, case) for case in leaves(suite))


def is_validates_runner(case: unittest.TestCase) -> bool:
    holders = (type(case), getattr(case, case._testMethodName))
    return any(mark.name == "it_validatesrunner" for holder in holders for mark in getattr(holder, "pytestmark", []))


def cases_of(suite: str, endpoint: str, streaming: bool) -> Iterator[tuple[str, unittest.TestCase]]:
    """Each case with its module."""
    match suite:
        case "portable":
            return (("PortableRunnerTest", case) for case in portable_cases(endpoint, streaming))
        case "validates-runner":
            return ((module, case) for module, case in module_cases(VALIDATES_RUNNER) if is_validates_runner(case))
        case "large":
            return module_cases(LARGE)
        case module:
            return module_cases([module])


class Overdue(BaseException):
    """Not an Exception, so that a test's assertRaises(Exception) cannot absorb it."""


class Result(unittest.TestResult):
    """Takes pytest's skips and refused downloads, even wrapped, as skips."""

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        cause = err[1]
        while cause is not None:
            if isinstance(cause, (pytest.skip.Exception, unittest.SkipTest)):
                return self.addSkip(test, str(cause))
            cause = cause.__cause__
        return super().addError(test, err)


def run_case(case: unittest.TestCase, witness: Witness, limit: int) -> tuple[str, str]:
    """Returns a status and the reason for it."""
    result, is_overdue = Result(), False

    def expire(*_: object) -> None:
        nonlocal is_overdue
        is_overdue = True
        raise Overdue

    witness.jobs, witness.markers = [], []
    signal.signal(signal.SIGALRM, expire)
    signal.alarm(limit)
    with suppress(Overdue):
        # A suite also runs the class's fixtures.
        unittest.TestSuite([case]).run(result)
    signal.alarm(0)
    if is_overdue:
        for job in witness.jobs:
            job.cancel()
        return "failed", f"no result within {limit} s"
    if problems := result.errors + result.failures:
        return "failed", problems[0][1].strip()
    if result.skipped:
        return "skipped", result.skipped[0][1]
    if not witness.jobs:
        return "skipped", "submitted no job"
    if missing := sum(job.uncalled_matchers() for job in witness.jobs):
        return "failed", f"DONE, but {missing} of its assertions never ran"
    return "passed", ""


@dataclass
class Outcome:
    module: str
    test: str
    status: str
    reason: str
    seconds: float


def run_cases(args: argparse.Namespace, endpoint: str, folder: Path) -> Iterator[Outcome]:
    aim_at(endpoint)
    witness, left_out = Witness(endpoint, folder), "|".join([*LEFT_OUT, *args.x])
    cases = {
        re.sub(r"^apache_beam\.|^.*<locals>\.", "", case.id()): (module, case)
        for suite in args.suites
        for module, case in cases_of(suite, endpoint, args.streaming)
    }
    for name, (module, case) in cases.items():
        if re.search(args.k, name) and not re.search(left_out, name):
            start = time.monotonic()
            status, reason = run_case(case, witness, args.timeout)
            seconds = round(time.monotonic() - start, 2)
            print(f"{status:7} {seconds:6.2f}s {name}", reason.rpartition("\n")[2][:160], flush=True)
            yield Outcome(module, name, status, reason, seconds)


def print_table(outcomes: list[Outcome]) -> None:
    counts = defaultdict[str, Counter[str]](Counter)
    for outcome in outcomes:
        counts[outcome.module][outcome.status] += 1
    print("\n| Module | Passed | Failed | Skipped, or submitted no job |\n|---|---|---|---|")
    for module, count in counts.items():
        print(f"| {module} | {count['passed']} | {count['failed']} | {count['skipped']} |")
    print("", *(f"FAILED {outcome.test}" for outcome in outcomes if outcome.status == "failed"), sep="\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", help="portable, validates-runner, large, or a module of apache_beam")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--weirline", type=Path, metavar="BINARY", help="start `weirline serve` from this binary")
    target.add_argument("--endpoint", metavar="HOST:PORT", help="use a job service that is running")
    parser.add_argument("--workers", type=int, default=2, help="with --weirline")
    parser.add_argument("--log", type=Path, help="with --weirline, keep the server's log in this file")
    parser.add_argument("--streaming", action="store_true", help="give PortableRunnerTest the streaming option")
    parser.add_argument("-k", default="", metavar="REGEX", help="run only the tests whose names match")
    parser.add_argument("-x", action="append", default=[], metavar="REGEX", help="leave out those that match")
    parser.add_argument("--timeout", type=int, default=120, metavar="SECONDS", help="for each test")
    parser.add_argument("--at-least", type=int, metavar="N", help="succeed if N tests pass, even if others fail")
    parser.add_argument("--json", type=Path, help="write each test's result, with its traceback, to this file")
    return parser.parse_args()


def main() -> bool:
    args = parse_arguments()
    # Beam reads these when a test gives it no options.
    del sys.argv[1:]
    logging.getLogger().handlers = [logging.NullHandler()]
    with ExitStack() as stack:
        folder, endpoint = Path(stack.enter_context(tempfile.TemporaryDirectory())), args.endpoint
        if args.weirline:
            endpoint = stack.enter_context(serve(args.weirline, args.workers, args.log or folder / "log")).endpoint
        with grpc.insecure_channel(endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=10)
            except grpc.FutureTimeoutError:
                sys.exit(f"nothing answers at {endpoint}")
        outcomes = list(run_cases(args, endpoint, folder))
    if args.json:
        args.json.write_text(json.dumps([asdict(outcome) for outcome in outcomes], indent=1))
    print_table(outcomes)
    passed, failed, skipped = (sum(each.status == s for each in outcomes) for s in ("passed", "failed", "skipped"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped", flush=True)
    return bool(passed >= args.at_least if args.at_least else passed and not failed)


if __name__ == "__main__":
    # A LOOPBACK worker's thread that hangs must not hold up the exit.
    os._exit(0 if main() else 1)
