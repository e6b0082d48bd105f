# Groups each user's clicks into sessions, from one Kafka topic to another. Build the image, push it, name it and your
# broker below, and create both topics:
#
#   docker build --tag example.com/sessions-python:1 examples/sessions-python
#   kubectl apply -f examples/sessions-python/job.yaml
#
# A click's key is the user, its value is the page, and its time is the record's timestamp.
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: sessions-python
spec:
  mode: Streaming
  graph:
    image: example.com/sessions-python:1
    command: [python, main.py]
    parameters:
      servers: kafka.example.com:9092
      clicks: clicks
      sessions: sessions
      gap: "600"                         # seconds
  workers:
    machineType: e2-medium
