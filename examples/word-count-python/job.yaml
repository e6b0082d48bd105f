# Counts words with a Python program. Build the image, push it to your registry, and name it below:
#
#   docker build --tag example.com/word-count-python:1 examples/word-count-python
#   kubectl apply -f examples/word-count-python/job.yaml
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: word-count-python
spec:
  graph:
    image: example.com/word-count-python:1
    command: [python, main.py]
    parameters:
      input: weir.txt
      output: /job/out/counts            # on the job's own claim
  workers:
    machineType: e2-medium
