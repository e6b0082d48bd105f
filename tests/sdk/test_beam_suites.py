"""Beam's own suites, through tools/beam_suite.py. The counts are those of Beam 2.79."""

import json
import subprocess
import sys

import pytest

from helpers import ROOT, clean_env


@pytest.mark.parametrize(
    ("suite", "workers", "cases"), [("portable", 1, 70), ("portable", 3, 70), ("validates-runner", 2, 42)]
)
def test_every_case_passes(bin_dir, tmp_path, suite, workers, cases):
    results = tmp_path / "results.json"
    command = [sys.executable, ROOT / "tools/beam_suite.py", suite, "--weirline", bin_dir / "weirline"]
    command += [f"--workers={workers}", "--json", results, "--log", tmp_path / "serve.log"]
    subprocess.run(command, cwd=tmp_path, env=clean_env(), check=False)
    outcomes = json.loads(results.read_text())
    failures = [f"{outcome['test']}: {outcome['reason']}" for outcome in outcomes if outcome["status"] == "failed"]
    assert not failures, "\n\n".join(failures)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) == cases
