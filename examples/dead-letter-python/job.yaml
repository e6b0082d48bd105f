# Prices orders on two workers, and sets aside those that it cannot. Build the image, push it, and name it below:
#
#   docker build --tag example.com/dead-letter-python:1 examples/dead-letter-python
#   kubectl apply -f examples/dead-letter-python/job.yaml
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: dead-letter-python
spec:
  graph:
    image: example.com/dead-letter-python:1
    command: [python, main.py]
    parameters:
      input: orders.jsonl
      output: /job/out                   # on the job's own claim
  workers:
    machineType: e2-small
  autoscaling:
    initialWorkers: 2
