#!/usr/bin/env python3
"""Builds container images with no daemon and no registry, as archives that containerd and `docker load` take.

An image has one layer: its programs, the shared libraries that they load on this machine, and this machine's CA
certificates. So it is for this machine's processor. Needs only Python's standard library and `ldd`.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import json
import platform
import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

USER = 65532
BIN = "/usr/local/bin"
REGISTRY = "weirline.invalid"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Before 2.34, glibc opens these when it looks up a host name, and `ldd` does not show them.
RESOLVER_LIBRARIES = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"]
SYSTEM_FILES = {
    "/etc/passwd": f"weirline:x:{USER}:{USER}::/tmp:/sbin/nologin\n".encode(),
    "/etc/group": f"weirline:x:{USER}:\n".encode(),
    "/etc/nsswitch.conf": b"hosts: files dns\n",
}


def workspace_version() -> str:
    manifest = (Path(__file__).resolve().parent.parent / "Cargo.toml").read_text()
    return str(re.findall(r'^version = "(.+)"$', manifest, re.MULTILINE)[0])


def libraries(program: Path) -> list[Path]:
    """What a program loads at start, with the loader itself; nothing for a static one."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if "not found" in listing:
        sys.exit(f"{program} needs libraries that this machine lacks:\n{listing}")
    return [Path(path) for path in re.findall(r"(/.*) \(0x", listing)]


def ca_certificates() -> Path:
    candidates = ["/etc/ssl/certs/ca-certificates.crt", ssl.get_default_verify_paths().openssl_cafile]
    for candidate in map(Path, candidates):
        if candidate.is_file():
            return candidate
    sys.exit(f"found no CA certificates in {' or '.join(candidates)}; install the ca-certificates package")


def with_libraries(*programs: Path) -> dict[str, Path | bytes]:
    """The files of an image that can run `programs`, by their paths in it."""
    files: dict[str, Path | bytes] = {**SYSTEM_FILES, "/etc/ssl/certs/ca-certificates.crt": ca_certificates()}
    for program in programs:
        if not program.is_file():
            sys.exit(f"{program} does not exist; build it with `make build`")
        files[f"{BIN}/{program.name}"] = program
        for library in libraries(program):
            resolver = [library.with_name(name) for name in RESOLVER_LIBRARIES if library.name == "libc.so.6"]
            files |= {str(path): path for path in [library, *resolver] if path.exists()}
    return files


def add_file(archive: tarfile.TarFile, name: str, content: Path | bytes) -> None:
    """Owners and times are left at zero, so that the same files give the same digest."""
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.mode = 0o755 if isinstance(content, Path) and content.stat().st_mode & 0o100 else 0o644
    entry.size = content.stat().st_size if isinstance(content, Path) else len(content)
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        archive.addfile(entry, source)


def write_layer(path: Path, files: Mapping[str, Path | bytes]) -> str:
    """Returns the layer's digest."""
    folders = {"/tmp"} | {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"/"}
    with tarfile.open(path, "w") as layer:
        for folder in sorted(folders):
            entry = tarfile.TarInfo(folder.lstrip("/"))
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if folder == "/tmp" else 0o755
            layer.addfile(entry)
        for name in sorted(files):
            add_file(layer, name, files[name])
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return f"sha256:{digest.hexdigest()}"


def write_image(path: Path, name: str, files: Mapping[str, Path | bytes], entrypoint: Sequence[str] = ()) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        layer, image = Path(work, "layer.tar"), Path(work, "image.tar")
        config = {
            "architecture": ARCHITECTURES[platform.machine()],
            "os": "linux",
            "config": {"User": f"{USER}:{USER}", "Env": [f"PATH={BIN}"], "Entrypoint": list(entrypoint)},
            "rootfs": {"type": "layers", "diff_ids": [write_layer(layer, files)]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}]
        with tarfile.open(image, "w") as archive:
            add_file(archive, "manifest.json", json.dumps(manifest).encode())
            add_file(archive, "config.json", json.dumps(config).encode())
            add_file(archive, layer.name, layer)
        image.replace(path)
    return path


def write_product(bin_dir: Path, folder: Path, registry: str, tag: str) -> list[Path]:
    """The runner's image and the operator's."""
    agent = bin_dir / "weirline-agent"
    if libraries(agent):
        sys.exit(f"{agent} must be static to run in any graph image; build it with `make build`")
    contents = {"weirline": [agent], "weirline-operator": []}
    return [
        write_image(
            folder / f"{name}.tar", f"{registry}/{name}:{tag}", with_libraries(bin_dir / name, *more), [f"{BIN}/{name}"]
        )
        for name, more in contents.items()
    ]


def write_toolbox(path: Path, name: str) -> Path:
    """An image that sleeps, and has `tar` for copying files in and out. It also serves as a pod's sandbox."""
    programs = [Path(shutil.which(program) or sys.exit(f"{program} is not on PATH")) for program in ["sleep", "tar"]]
    return write_image(path, name, with_libraries(*programs), [f"{BIN}/sleep", "infinity"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    product = commands.add_parser("product", help=write_product.__doc__)
    product.add_argument("bin_dir", type=Path)
    product.add_argument("folder", type=Path)
    product.add_argument("--registry", default=REGISTRY)
    product.add_argument("--tag", default=workspace_version())
    toolbox = commands.add_parser("toolbox", help=write_toolbox.__doc__)
    toolbox.add_argument("path", type=Path)
    toolbox.add_argument("name")
    args = parser.parse_args()
    if platform.system() != "Linux":
        sys.exit("images hold this machine's programs, so it must run Linux; elsewhere use the Dockerfile")
    if args.command == "toolbox":
        write_toolbox(args.path, args.name)
    else:
        for path in write_product(args.bin_dir, args.folder, args.registry, args.tag):
            print(f"{path}: {args.registry}/{path.stem}:{args.tag}")


if __name__ == "__main__":
    main()
