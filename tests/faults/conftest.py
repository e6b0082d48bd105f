from collections import Counter

import pytest

pytest.register_assert_rewrite("rig", "workloads")


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, help="how many faults the two jobs get in all; without it, the run is short")
    parser.addoption("--seed", type=int, default=1, help="decides the events, and the faults and their order")


def pytest_terminal_summary(terminalreporter):
    """The faults of the jobs whose output was right."""
    reports = terminalreporter.stats.get("passed", [])
    counts = Counter(value for report in reports for name, value in report.user_properties if name == "fault")
    if counts and terminalreporter.config.getoption("--faults"):
        terminalreporter.section(f"{counts.total()} faults: nothing lost, doubled or late")
        for name, count in sorted(counts.items()):
            terminalreporter.line(f"{count:5}  {name}")
