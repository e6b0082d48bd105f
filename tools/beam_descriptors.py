#!/usr/bin/env python3
"""Writes the protobuf descriptors of the installed Apache Beam, from which runner/proto is generated.

tools/beam_descriptors.py runner/proto/beam.binpb
"""

import importlib
import sys
from pathlib import Path
from typing import Any

MODULES = ["beam_job_api", "beam_artifact_api", "beam_expansion_api", "beam_fn_api", "beam_provision_api"]
MODULES += ["standard_window_fns", "external_transforms"]


def collect(file: Any, found: dict[str, bytes]) -> None:
    """Adds a file after those that it imports."""
    for dependency in file.dependencies:
        collect(dependency, found)
    found.setdefault(file.name, file.serialized_pb)


def main() -> None:
    api = importlib.import_module("apache_beam.portability.api")
    found: dict[str, bytes] = {}
    for module in MODULES:
        collect(getattr(api, f"{module}_pb2").DESCRIPTOR, found)
    files = importlib.import_module("google.protobuf.descriptor_pb2").FileDescriptorSet()
    for serialized in found.values():
        files.file.add().ParseFromString(serialized)
    Path(sys.argv[1]).write_bytes(files.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
