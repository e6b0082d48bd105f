"""Sends a Beam program's pipeline to Weirline, whichever runner its code names.

Python imports this at its start, from the front of PYTHONPATH. It imports nothing of Beam's until the program does.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# These would reach for Google Cloud, or for another SDK than the program's, while the pipeline is submitted.
SUSPENDED = {"prebuild_sdk_container_engine": None, "sdk_location": "container"}
BEAMS_OWN = ("apache_beam.pipeline", "apache_beam.runners.", "apache_beam.transforms.")


def describe_interpreter() -> str:
    own = {HERE, Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")}
    entries = [Path(entry).absolute() for entry in sys.path]
    path = [str(entry) for entry in entries if own.isdisjoint([entry, *entry.parents])]
    return json.dumps({"executable": sys.executable, "path": path})


def buildable(setup_file: str | None) -> str | None:
    """setuptools builds a package inside its own folder, which is read-only in a pod, so there it gets a copy."""
    if not setup_file or not Path(setup_file).is_file():
        return setup_file
    file = Path(setup_file).absolute()
    if os.access(file.parent, os.W_OK):
        return str(file)
    if file.parent == Path(file.root):
        raise ValueError(f"--setup_file {file} is at the root of the image. Give it a folder of its own, such as /app")
    copy = Path(tempfile.mkdtemp(dir=HERE.parent), file.parent.name)
    shutil.copytree(file.parent, copy, ignore_dangling_symlinks=True)
    return str(copy / file.name)


def read_to_the_end(states: Iterator[Any]) -> Iterator[Any]:
    """Beam stops reading at the job's last state. If the stream then ends just as Python exits, gRPC's thread is
    stopped with a lock that the stream's finalizer waits for, and the program hangs."""
    from apache_beam.runners.portability.portable_runner import TERMINAL_STATES

    for event in states:
        yield from [event, *states] if event.state in TERMINAL_STATES else [event]


def make_runner() -> Any:
    from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, PortableOptions, SetupOptions
    from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner

    class Handle(JobServiceHandle):
        def get_pipeline_options(self) -> Any:
            options = super().get_pipeline_options()
            options["beam:option:weirline_python:v1"] = describe_interpreter()
            return options

        def run(self, preparation_id: str) -> Any:
            job_id, messages, states = super().run(preparation_id)
            return job_id, messages, read_to_the_end(states)

    class WeirlineRunner(PortableRunner):
        def default_environment(self, options: PipelineOptions) -> Any:
            portable, setup = options.view_as(PortableOptions), options.view_as(SetupOptions)
            # Workers on other machines, or that start later, cannot reach into this process.
            if portable.environment_type == "LOOPBACK":
                portable.environment_type = None
            options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")
            meanwhile = {**SUSPENDED, "setup_file": buildable(setup.setup_file)}
            given = {name: getattr(setup, name) for name in meanwhile}
            for name, value in meanwhile.items():
                setattr(setup, name, value)
            environment = super().default_environment(options)
            for name, value in given.items():
                setattr(setup, name, value)
            return environment

        def create_job_service(self, options: PipelineOptions) -> Any:
            portable = options.view_as(PortableOptions)
            portable.job_endpoint, portable.artifact_endpoint = os.environ["WEIRLINE_JOB_ENDPOINT"], None
            return super().create_job_service(options)

        def create_job_service_handle(self, job_service: Any, options: PipelineOptions) -> Any:
            return Handle(job_service, options)

    return WeirlineRunner()


def let_the_manifest_win(options: Any) -> None:
    """Sets those of Beam's own options that the manifest gives, even if the program never reads its arguments."""
    from apache_beam.options.pipeline_options import PipelineOptions

    flags = json.loads(os.environ["WEIRLINE_FLAGS"])
    for group in PipelineOptions.__subclasses__() if flags else ():
        if group.__module__ != PipelineOptions.__module__:
            continue
        # A flag of the program's own may share a name with one of Beam's, and not its type.
        with contextlib.suppress(SystemExit), contextlib.redirect_stderr(None):
            given, defaults = group(flags), group([])
            for name in given._visible_option_list():
                if getattr(given, name) != getattr(defaults, name):
                    setattr(options.view_as(group), name, getattr(given, name))


def redirect_pipelines(module: Any) -> None:
    construct = module.Pipeline.__init__

    def __init__(
        self: Any, runner: Any = None, options: Any = None, argv: Any = None, *more: Any, **named: Any
    ) -> None:
        from apache_beam.options.pipeline_options import PipelineOptions

        # Beam makes pipelines of its own to copy one, to expand a transform, and to evaluate `[1, 2] | Map(f)`.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller == "apache_beam.runners.runner" or not caller.startswith(BEAMS_OWN):
            runner, options = make_runner(), PipelineOptions(argv or []) if options is None else options
            let_the_manifest_win(options)
        construct(self, runner, options, argv, *more, **named)

    module.Pipeline.__init__ = __init__


def redirect_dataflow(module: Any) -> None:
    """For a program that hands its pipeline to the runner itself."""

    def run_pipeline(self: Any, pipeline: Any, options: Any) -> Any:
        let_the_manifest_win(options)
        return make_runner().run_pipeline(pipeline, options)

    module.DataflowRunner.run_pipeline = run_pipeline


def guard_file_sinks(module: Any) -> None:
    """`WriteToFiles` skips, without an error, a temporary file that the worker which renames it cannot see."""
    write_to_files = module.WriteToFiles.expand

    def expand(self: Any, pcoll: Any) -> Any:
        # Beam would take `temp_location`, which may be a folder that each pod has for itself.
        if not self._temp_directory:
            beside = module.filesystems.FileSystems.join(self.path.get(), f".temp{uuid.uuid4()}")
            self._temp_directory = module.StaticValueProvider(str, beside)
        return write_to_files(self, pcoll)

    def display_data(self: Any) -> dict[str, Any]:
        """Weirline refuses output that would vanish with its pod. Beam's other file sinks tell their paths so."""
        temporary = {"temp_pattern": f"{self._temp_directory}/*"} if self._temp_directory else {}
        return {"sink": type(self), "file_pattern": f"{self.path}/*", **temporary}

    module.WriteToFiles.expand, module.WriteToFiles.display_data = expand, display_data


def redirect_kafka(module: Any) -> None:
    """Weirline runs these itself, so no jar is fetched, wherever the transform was constructed."""

    def expand(self: Any, given: Any) -> Any:
        self._expansion_service = os.environ["WEIRLINE_JOB_ENDPOINT"]
        return module.ExternalTransform.expand(self, given)

    module.ReadFromKafka.expand = module.WriteToKafka.expand = expand


class AfterImport:
    """An import hook that patches a module as soon as it has been run."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name, self.patch = name, patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            self.patch(module)

        spec.loader.exec_module = exec_module
        return spec


def import_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != HERE]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, AfterImport("apache_beam.pipeline", redirect_pipelines))
sys.meta_path.insert(0, AfterImport("apache_beam.runners.dataflow.dataflow_runner", redirect_dataflow))
sys.meta_path.insert(0, AfterImport("apache_beam.io.fileio", guard_file_sinks))
sys.meta_path.insert(0, AfterImport("apache_beam.io.kafka", redirect_kafka))
import_the_hidden_sitecustomize()
