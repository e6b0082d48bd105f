image:
  # Holds the images weirline (the runner) and weirline-operator.
  registry: weirline.invalid
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

storage:
  # Where jobs that name no store keep their checkpoints, such as s3://bucket/weirline.
  # If it is empty, each such job gets a PersistentVolumeClaim and its workers share a node.
  url: ""

# Adds machine types, and says which nodes a type runs on. For example:
#   small: {cpu: 0.5, memory: 512Mi}
#   gpu: {cpu: 8, memory: 32Gi, accelerators: {nvidia.com/gpu: 1}}
#   n2-highmem-4:
#     nodeSelector: {pool: highmem}
#     tolerations: [{key: pool, value: highmem, effect: NoSchedule}]
machineTypes: {}

# The operator's own pod.
operator:
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
