"""Graph images for tests, made of this machine's Python, Beam and Java, since a test can count on no registry.

Files keep their paths and times, so that interpreters find their libraries and Python's bytecode stays valid.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path

from packaging.requirements import Requirement

import images

# The files of a layer, by their paths in the image.
Files = dict[Path, Path]
UNUSED_STDLIB = re.compile(r"test|idlelib|site-packages|config-.*")


@dataclass
class Layer:
    files: Files
    links: Files = field(default_factory=dict)

    def write(self, path: Path) -> str:
        """Returns the layer's digest. All of it is root's, and readable by all."""
        folders = {folder for name in [*self.files, *self.links] for folder in name.parents} - {Path("/")}
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as layer:
            for name in sorted([*folders, *self.links, *self.files]):
                entry = tarfile.TarInfo(str(name.relative_to("/")))
                entry.mode = 0o755
                if name in self.files:
                    stat = self.files[name].stat()
                    entry.size, entry.mtime = stat.st_size, int(stat.st_mtime)
                    with self.files[name].open("rb") as content:
                        layer.addfile(entry, content)
                else:
                    entry.type = tarfile.SYMTYPE if name in self.links else tarfile.DIRTYPE
                    entry.linkname = str(self.links.get(name, ""))
                    layer.addfile(entry)
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


@dataclass
class Image:
    """Its working directory is /app. It names no user, as most images do not."""

    layers: Sequence[Layer]
    env: Mapping[str, str] = field(default_factory=dict)


def tree(folder: Path, at: Path | str | None = None) -> Files:
    return {Path(at or folder) / file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}


def with_libraries(files: Files, program: Path, names: Iterable[str]) -> Layer:
    """Adds `program`, puts it on the PATH under `names`, and adds the system's libraries that anything loads."""
    binaries = [program, *(file for file in files.values() if file.suffix == ".so")]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    own = {file.resolve() for file in files.values() if ".so" in file.name}
    loaded = {Path(path) for path in re.findall(r"(/.*) \(0x", listing)}
    system = {Path(normpath(library)): library for library in loaded if library.resolve() not in own}
    return Layer(files | system | {program: program}, {Path(images.BIN, name): program for name in names})


def installed_with(name: str, found: dict[str, importlib.metadata.Distribution], extra: str = "") -> None:
    """Adds the distributions that `pip install NAME[EXTRA]` installs."""
    distribution = importlib.metadata.distribution(name)
    if found.setdefault(distribution.name, distribution) is distribution:
        for requirement in map(Requirement, distribution.requires or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                installed_with(requirement.name, found)


def site_packages() -> Path:
    """That of the interpreter itself, outside any virtual environment."""
    ask = [str(Path(sys.executable).resolve()), "-c", "import site; print(site.getsitepackages()[0])"]
    return Path(subprocess.check_output(ask, text=True).strip())


def packages(name: str, modules: Iterable[str], extra: str = "") -> Files:
    """What `pip install NAME[EXTRA]` installs, with the bytecode that importing `modules` needs."""
    # Nothing can write bytecode in a pod, where compiling all this would take each process many seconds.
    warm = f"import sys; sys.dont_write_bytecode = False; import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", warm], check=True)
    distributions: dict[str, importlib.metadata.Distribution] = {}
    installed_with(name, distributions, extra)
    files, here, site = Files(), Path(sysconfig.get_path("purelib")), site_packages()
    for top in {file.parts[0] for each in distributions.values() for file in each.files or []} - {".."}:
        files |= tree(here / top, site / top) if (here / top).is_dir() else {site / top: here / top}
    return {name: file for name, file in files.items() if file.exists()}


def python(setuptools: Path) -> tuple[Layer, Layer]:
    """This interpreter with pip, setuptools and wheel, as in Python's own images, and Beam without extras. No shell.

    The second layer adds Beam's `yaml` extra, whose pandas would slow every other program's start.
    """
    with_yaml = packages("apache-beam", ["apache_beam.yaml"], "yaml")
    beam = ["apache_beam.runners.worker.sdk_worker_main", "apache_beam.runners.portability.portable_runner"]
    files = packages("apache-beam", beam) | tree(setuptools, site_packages())
    files |= packages("pip", ["pip._internal.commands.install", "pip._internal.cli.main"])
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if not UNUSED_STDLIB.fullmatch(entry.name):
            files |= tree(entry) if entry.is_dir() else {entry: entry}
    files = {name: file for name, file in files.items() if ".opt-" not in name.name}
    extra = {name: file for name, file in with_yaml.items() if name not in files and "tests" not in name.parts}
    return with_libraries(files, Path(sys.executable).resolve(), ["python", "python3"]), Layer(extra)


def java(program: Path) -> Layer:
    home = program.resolve().parent.parent
    return with_libraries(tree(home / "lib") | tree(home / "conf"), program.resolve(), ["java"])


def write(path: Path, named: Mapping[str, Image]) -> Path:
    """One archive for all, so that a layer that they share is written and loaded once."""
    digests: dict[int, str] = {}
    manifest = []
    with tarfile.open(path, "w") as archive, tempfile.TemporaryDirectory(dir=path.parent) as work:
        for number, (name, image) in enumerate(named.items()):
            for layer in image.layers:
                if id(layer) not in digests:
                    digests[id(layer)] = layer.write(Path(work, "layer.tar"))
                    images.add_file(archive, f"{digests[id(layer)][7:]}.tar", Path(work, "layer.tar"))
            layers = [digests[id(layer)] for layer in image.layers]
            env = [f"{variable}={value}" for variable, value in {"PATH": images.BIN, **image.env}.items()]
            config = {
                "architecture": images.ARCHITECTURES[platform.machine()],
                "os": "linux",
                "config": {"Env": env, "WorkingDir": "/app", "Entrypoint": ["/never-run"]},
                "rootfs": {"type": "layers", "diff_ids": layers},
            }
            images.add_file(archive, f"{number}.json", json.dumps(config).encode())
            tars = [f"{digest[7:]}.tar" for digest in layers]
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": tars})
        images.add_file(archive, "manifest.json", json.dumps(manifest).encode())
    return path
