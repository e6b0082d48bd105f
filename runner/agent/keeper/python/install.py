"""Installs a pipeline's staged packages into a virtual environment that also sees this interpreter's own.

Arguments: the folder of staged files, and the environment to make. This interpreter's packages are never changed.
"""

from __future__ import annotations

import site
import subprocess
import sys
import venv
from pathlib import Path

OFFLINE = ["--no-index", "--no-build-isolation", "--check-build-dependencies"]


def wanted(staged: Path) -> list[list[str]]:
    """pip's arguments for each installation, in the order that Beam's containers keep."""
    steps = [["-r", str(file)] for file in sorted(staged.glob("requirements*.txt"))]
    extra, workflow = staged / "extra_packages.txt", staged / "workflow.tar.gz"
    packages = [staged / name for name in extra.read_text().splitlines() if name] if extra.exists() else []
    if workflow.exists():
        packages.append(workflow)
    # The first of each pair brings the dependencies. The second wins over a copy of the same version in the image.
    for package in packages:
        steps += [[str(package)], ["--ignore-installed", "--no-deps", str(package)]]
    return steps


def install(staged: Path, environment: Path) -> None:
    steps, done = wanted(staged), environment / "done"
    if not steps or done.exists():
        return
    venv.create(environment, clear=True, symlinks=True)
    inherited = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in inherited]
    (next(environment.glob("lib/*/site-packages")) / "inherited.pth").write_text("".join(lines))
    pip = [str(environment / "bin/python"), "-m", "pip", "install", "--disable-pip-version-check", "--no-cache-dir"]
    for step in steps:
        command = [*pip, "--find-links", str(staged), *step]
        # What was staged is often enough, and a cluster may reach no index.
        offline = subprocess.run([*command, *OFFLINE], capture_output=True, check=False)
        if offline.returncode and subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            sys.exit(1)
    done.touch()


if __name__ == "__main__":
    install(Path(sys.argv[1]), Path(sys.argv[2]))
