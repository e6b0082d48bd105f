# Runs a pipeline that is kept in an image. Build the image, push it to your registry, and name it below:
#
#   docker build --tag example.com/windowed:1 examples/windowed
#   kubectl apply -f examples/windowed/job.yaml
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: windowed
spec:
  graph:
    image: example.com/windowed:1
    yamlFile: /pipeline.yaml
    parameters:
      window: 10m
  workers:
    machineType: e2-small
