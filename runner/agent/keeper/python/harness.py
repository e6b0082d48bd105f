"""Beam's Python harness, with less time spent in full garbage collections."""

import gc
import importlib
import logging

gc.disable()
# Importing Beam warns of each optional library that is missing, whether a step needs it or not.
logging.disable(logging.WARNING)
worker = importlib.import_module("apache_beam.runners.worker.sdk_worker_main")
# What Beam has imported lives as long as the process, and none of the pipeline's code has run yet.
gc.freeze()
# Each full collection goes through all of a combiner's table. Young cycles are collected as often as ever.
gc.set_threshold(*gc.get_threshold()[:2], 100)
gc.enable()

# Importing Beam may add a log handler, which would repeat on standard error all that goes to the runner.
logging.root.handlers.clear()
logging.disable(logging.NOTSET)
worker.main([])
