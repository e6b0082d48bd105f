"""Starts a Python SDK harness for a PROCESS environment. The wheel lacks the `boot` of Beam's containers."""

import argparse
import os
import shlex
import sys
from pathlib import Path


def process_flags(folder: Path, *python_path: Path) -> list[str]:
    """The options that make a runner start this file. Beam takes no arguments there, so a script goes in `folder`."""
    script = folder / "boot"
    words = ["env", f"PYTHONPATH={os.pathsep.join(map(str, python_path))}", sys.executable, __file__]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o755)
    return ["--environment_type=PROCESS", f"--environment_option=process_command={script}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Prism puts it in quotes.
    parser.add_argument("--id", required=True, type=lambda text: text.strip("'"))
    parser.add_argument("--provision_endpoint", required=True)
    args, _ = parser.parse_known_args()
    # Beam reads this as it is imported.
    os.environ["WORKER_ID"] = args.id
    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format

    with grpc.insecure_channel(args.provision_endpoint) as channel:
        ask = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel).GetProvisionInfo
        info = ask(beam_provision_api_pb2.GetProvisionInfoRequest(), metadata=[("worker_id", args.id)]).info
    os.environ.update(
        CONTROL_API_SERVICE_DESCRIPTOR=str(info.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=str(info.logging_endpoint),
        PIPELINE_OPTIONS=json_format.MessageToJson(info.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
    )
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
