# Counts words with a Java program. Build the image, push it to your registry, and name it below:
#
#   docker build --tag example.com/word-count-java:1 examples/word-count-java
#   kubectl apply -f examples/word-count-java/job.yaml
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: word-count-java
spec:
  graph:
    image: example.com/word-count-java:1
    command: [java, -jar, word-count.jar]
    parameters:
      input: weir.txt
      output: /job/out/counts            # on the job's own claim
  workers:
    machineType: e2-medium
