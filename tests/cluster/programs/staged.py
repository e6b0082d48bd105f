"""Needs two packages that the image has not installed, and waits until its pod has the variable RESULT_URL."""

import logging
import os
import sys
import time
import urllib.request

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def measure(_):
    import gauge
    import sluice

    if "RESULT_URL" not in os.environ:
        logging.warning("the gate is %s in %s", "shut", sys.prefix)
        time.sleep(3600)
    result = str(gauge.DEPTH * sluice.WIDTH).encode()
    urllib.request.urlopen(urllib.request.Request(os.environ["RESULT_URL"], result, method="PUT"))


# In place of an index. Only this process knows of it, so a worker has the wheel only if it was staged.
os.environ["PIP_FIND_LINKS"] = "/wheels"
with beam.Pipeline(options=PipelineOptions(sys.argv[1:], hdfs_user="private-value")) as pipeline:
    pipeline | beam.Create([None]) | "Measure" >> beam.Map(measure)
