"""Written for Dataflow, with all its options in its code. It keeps its pod until the file /tmp/go exists."""

import time
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

options = PipelineOptions(
    [],
    runner="DataflowRunner",
    project="rivers",
    region="europe-west1",
    temp_location="gs://rivers/temp",
    max_num_workers=50,
    # Should the program ever get the runner that it names, that finds nothing.
    dataflow_endpoint="http://127.0.0.1:1",
    no_auth=True,
)
with beam.Pipeline(options=options) as pipeline:
    pipeline | beam.Create(range(101)) | beam.CombineGlobally(sum) | beam.io.WriteToText("/job/out/sum")
while not Path("/tmp/go").exists():
    time.sleep(0.1)
