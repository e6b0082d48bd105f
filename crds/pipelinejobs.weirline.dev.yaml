apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelinejobs.weirline.dev
spec:
  group: weirline.dev
  names:
    kind: PipelineJob
    plural: pipelinejobs
    shortNames:
    - pj
    singular: pipelinejob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.workers.current
      name: Workers
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.workers.machineType
      name: Machine
      priority: 1
      type: string
    - jsonPath: .status.watermark
      name: Watermark
      priority: 1
      type: string
    - jsonPath: .status.failedStep.name
      name: Failed step
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An Apache Beam pipeline that runs on worker pods.
        properties:
          spec:
            description: The pipeline, and the workers that run it.
            properties:
              autoscaling:
                default:
                  algorithm: None
                  initialWorkers: 1
                description: How many workers there are.
                properties:
                  algorithm:
                    default: None
                    description: How the number of workers is chosen. None holds initialWorkers.
                    enum:
                    - None
                    type: string
                  initialWorkers:
                    default: 1
                    description: >-
                      The number of workers. A change replaces the pods, and the run resumes from its
                      last checkpoint.
                    format: int32
                    maximum: 1024.0
                    minimum: 1.0
                    type: integer
                type: object
              checkpointInterval:
                default: 10s
                description: The time between checkpoints, from 100ms to 24h, such as 10s or 1m30s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be from 100ms to 24h, in whole numbers with the units ms, s, m and h, such
                    as 10s or 1m30s
                  rule: >-
                    self.matches('^([0-9]{1,6}(ms|s|m|h)){1,4}$') && duration(self) >=
                    duration('100ms') && duration(self) <= duration('24h')
              graph:
                description: |-
                  The pipeline. A change starts a new run, also on a finished job. On a streaming job that has state, it needs
                  restoreFrom.emptyInsteadOf.
                properties:
                  args:
                    description: The arguments of the command or the Flex Template.
                    items:
                      type: string
                    type: array
                  command:
                    description: >-
                      A Beam program in the image, such as [python, main.py] or [java, -jar,
                      app.jar]. No shell reads it.
                    items:
                      type: string
                    minItems: 1
                    type: array
                  image:
                    description: |-
                      The container image that holds the program and its Beam SDK, or yamlFile. Steps of Beam YAML that are not native
                      run in its Python SDK. With none of command, yamlFile and yaml, it is a Flex Template, whose FLEX_TEMPLATE_*
                      variables name the program. Its entrypoint is not run.
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                  parameters:
                    additionalProperties:
                      type: string
                    description: >-
                      Jinja variables for YAML. A program gets each as --name=value, after args.
                      Values are strings, so quote numbers.
                    type: object
                  yaml:
                    description: The pipeline in Beam YAML, as a string.
                    maxLength: 524288
                    minLength: 1
                    nullable: true
                    type: string
                  yamlFile:
                    description: "The path of a Beam YAML file in the image: at most 1 MiB, and readable by user 65532."
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set at most one of command, yamlFile and yaml
                  rule: "[has(self.command), has(self.yamlFile), has(self.yaml)].filter(set, set).size() <= 1"
                - fieldPath: .image
                  message: >-
                    name the image that holds the command, the yamlFile or a Flex Template, or give
                    inline yaml
                  reason: FieldValueRequired
                  rule: has(self.yaml) || has(self.image)
                - fieldPath: .args
                  message: >-
                    args are for a command or a Flex Template; give Beam YAML its values in
                    parameters
                  reason: FieldValueForbidden
                  rule: "!has(self.args) || !(has(self.yaml) || has(self.yamlFile))"
              mode:
                default: Batch
                description: |-
                  How the pipeline runs. A Batch job reads its input to the end, publishes its output and finishes. A Streaming
                  job publishes at each checkpoint, stalls where a Batch job would fail, and leaves its state when it is deleted.
                  It cannot change.
                enum:
                - Batch
                - Streaming
                type: string
              restoreFrom:
                description: What a streaming job does about the state that an earlier run of its name left.
                nullable: true
                properties:
                  emptyInsteadOf:
                    description: "Start with no state, and leave this one unused in the store: a retained one, or status.storage.stateId."
                    maxLength: 47
                    nullable: true
                    pattern: ^[0-9a-f-]{36}/[0-9]{1,10}$
                    type: string
                  state:
                    description: >-
                      Resume this retained state, with the graph that it had. The Stalled condition
                      gives the ID, which is UID/RUN.
                    maxLength: 47
                    nullable: true
                    pattern: ^[0-9a-f-]{36}/[0-9]{1,10}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of state and emptyInsteadOf
                  rule: has(self.state) != has(self.emptyInsteadOf)
              storage:
                description: |-
                  Where checkpoints are kept. The default is the chart's store or, if it names none, a PersistentVolumeClaim. On a
                  Batch job a change starts a new run, and on a Streaming job it is refused.
                nullable: true
                properties:
                  url:
                    description: |-
                      s3://BUCKET/PREFIX, or file:///PATH on a mounted volume that all workers share. A run keeps its state under
                      NAMESPACE/NAME/UID/RUN there.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be s3://BUCKET/PREFIX, or file:///PATH on a mounted volume, with no
                        credentials or query
                      rule: self.matches('^(s3://[A-Za-z0-9._-]+(/[^?#]*)?|file:///[^?#]+)$')
                required:
                - url
                type: object
              workers:
                default:
                  machineType: n1-standard-1
                description: >-
                  The worker pods. A change replaces them, and the run resumes from its last
                  checkpoint.
                properties:
                  diskSizeGb:
                    description: |-
                      In GiB, the size of the job's own claim (default 25) or, where a store is named, of each worker's /tmp (by
                      default neither reserved nor limited).
                    format: int32
                    maximum: 65536.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  env:
                    description: >-
                      Environment variables of the worker and sdk containers, such as the store's
                      credentials.
                    items:
                      description: EnvVar represents an environment variable present in a Container.
                      properties:
                        name:
                          description: Name of the environment variable. Must be a C_IDENTIFIER.
                          type: string
                        value:
                          description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                          type: string
                        valueFrom:
                          description: >-
                            Source for the environment variable's value. Cannot be used if value is not
                            empty.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: The key to select.
                                  type: string
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            resourceFieldRef:
                              description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                              properties:
                                containerName:
                                  description: "Container name: required for volumes, optional for env vars"
                                  type: string
                                divisor:
                                  description: Specifies the output format of the exposed resources, defaults to "1"
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: "Required: resource to select"
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.  Must be a valid secret key.
                                  type: string
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key must be defined
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  envFrom:
                    description: >-
                      Secrets and ConfigMaps whose keys become environment variables of the worker
                      and sdk containers.
                    items:
                      description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                      properties:
                        configMapRef:
                          description: The ConfigMap to select from
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          description: >-
                            Optional text to prepend to the name of each environment variable. Must be a
                            C_IDENTIFIER.
                          type: string
                        secretRef:
                          description: The Secret to select from
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    type: array
                  imagePullSecrets:
                    description: Secrets for pulling the runner's image and the graph's.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  machineType:
                    default: n1-standard-1
                    description: |-
                      The CPU and memory of each worker: a Compute Engine name such as n2-highmem-4, e2-small or n2-custom-6-3072, or
                      a name from the chart's machineTypes. A worker runs one thread for each vCPU.
                    maxLength: 63
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: the c2 machine types are c2-standard-{4, 8, 16, 30, 60}
                      rule: "!self.startsWith('c2-') || self in ['c2-standard-4', 'c2-standard-8', 'c2-standard-16', 'c2-standard-30', 'c2-standard-60']"
                    - message: >-
                        the c3 machine types are c3-standard-{4, 8, 22, 44, 88, 176}, c3-highmem-{4, 8,
                        22, 44, 88, 176}, c3-highcpu-{4, 8, 22, 44, 88, 176}
                      rule: "!self.startsWith('c3-') || self in ['c3-standard-4', 'c3-standard-8', 'c3-standard-22', 'c3-standard-44', 'c3-standard-88', 'c3-standard-176', 'c3-highmem-4', 'c3-highmem-8', 'c3-highmem-22', 'c3-highmem-44', 'c3-highmem-88', 'c3-highmem-176', 'c3-highcpu-4', 'c3-highcpu-8', 'c3-highcpu-22', 'c3-highcpu-44', 'c3-highcpu-88', 'c3-highcpu-176']"
                    - message: >-
                        the e2 machine types are e2-standard-{2, 4, 8, 16, 32}, e2-highmem-{2, 4, 8,
                        16}, e2-highcpu-{2, 4, 8, 16, 32}, e2-{micro, small, medium}, e2-custom-VCPUS-MIB
                      rule: "!self.startsWith('e2-') || self in ['e2-standard-2', 'e2-standard-4', 'e2-standard-8', 'e2-standard-16', 'e2-standard-32', 'e2-highmem-2', 'e2-highmem-4', 'e2-highmem-8', 'e2-highmem-16', 'e2-highcpu-2', 'e2-highcpu-4', 'e2-highcpu-8', 'e2-highcpu-16', 'e2-highcpu-32', 'e2-micro', 'e2-small', 'e2-medium'] || self.startsWith('e2-custom-')"
                    - message: the f1 machine types are f1-micro
                      rule: "!self.startsWith('f1-') || self in ['f1-micro']"
                    - message: the g1 machine types are g1-small
                      rule: "!self.startsWith('g1-') || self in ['g1-small']"
                    - message: >-
                        the n1 machine types are n1-standard-{1, 2, 4, 8, 16, 32, 64, 96},
                        n1-highmem-{2, 4, 8, 16, 32, 64, 96}, n1-highcpu-{2, 4, 8, 16, 32, 64, 96}
                      rule: "!self.startsWith('n1-') || self in ['n1-standard-1', 'n1-standard-2', 'n1-standard-4', 'n1-standard-8', 'n1-standard-16', 'n1-standard-32', 'n1-standard-64', 'n1-standard-96', 'n1-highmem-2', 'n1-highmem-4', 'n1-highmem-8', 'n1-highmem-16', 'n1-highmem-32', 'n1-highmem-64', 'n1-highmem-96', 'n1-highcpu-2', 'n1-highcpu-4', 'n1-highcpu-8', 'n1-highcpu-16', 'n1-highcpu-32', 'n1-highcpu-64', 'n1-highcpu-96']"
                    - message: >-
                        the n2 machine types are n2-standard-{2, 4, 8, 16, 32, 48, 64, 80, 96, 128},
                        n2-highmem-{2, 4, 8, 16, 32, 48, 64, 80, 96, 128}, n2-highcpu-{2, 4, 8, 16, 32, 48,
                        64, 80, 96}, n2-custom-VCPUS-MIB
                      rule: "!self.startsWith('n2-') || self in ['n2-standard-2', 'n2-standard-4', 'n2-standard-8', 'n2-standard-16', 'n2-standard-32', 'n2-standard-48', 'n2-standard-64', 'n2-standard-80', 'n2-standard-96', 'n2-standard-128', 'n2-highmem-2', 'n2-highmem-4', 'n2-highmem-8', 'n2-highmem-16', 'n2-highmem-32', 'n2-highmem-48', 'n2-highmem-64', 'n2-highmem-80', 'n2-highmem-96', 'n2-highmem-128', 'n2-highcpu-2', 'n2-highcpu-4', 'n2-highcpu-8', 'n2-highcpu-16', 'n2-highcpu-32', 'n2-highcpu-48', 'n2-highcpu-64', 'n2-highcpu-80', 'n2-highcpu-96'] || self.startsWith('n2-custom-')"
                    - message: >-
                        the n2d machine types are n2d-standard-{2, 4, 8, 16, 32, 48, 64, 80, 96, 128,
                        224}, n2d-highmem-{2, 4, 8, 16, 32, 48, 64, 80, 96}, n2d-highcpu-{2, 4, 8, 16, 32,
                        48, 64, 80, 96, 128, 224}, n2d-custom-VCPUS-MIB
                      rule: "!self.startsWith('n2d-') || self in ['n2d-standard-2', 'n2d-standard-4', 'n2d-standard-8', 'n2d-standard-16', 'n2d-standard-32', 'n2d-standard-48', 'n2d-standard-64', 'n2d-standard-80', 'n2d-standard-96', 'n2d-standard-128', 'n2d-standard-224', 'n2d-highmem-2', 'n2d-highmem-4', 'n2d-highmem-8', 'n2d-highmem-16', 'n2d-highmem-32', 'n2d-highmem-48', 'n2d-highmem-64', 'n2d-highmem-80', 'n2d-highmem-96', 'n2d-highcpu-2', 'n2d-highcpu-4', 'n2d-highcpu-8', 'n2d-highcpu-16', 'n2d-highcpu-32', 'n2d-highcpu-48', 'n2d-highcpu-64', 'n2d-highcpu-80', 'n2d-highcpu-96', 'n2d-highcpu-128', 'n2d-highcpu-224'] || self.startsWith('n2d-custom-')"
                    - message: >-
                        the n4 machine types are n4-standard-{2, 4, 8, 16, 32, 48, 64, 80},
                        n4-highmem-{2, 4, 8, 16, 32, 48, 64, 80}, n4-highcpu-{2, 4, 8, 16, 32, 48, 64, 80}
                      rule: "!self.startsWith('n4-') || self in ['n4-standard-2', 'n4-standard-4', 'n4-standard-8', 'n4-standard-16', 'n4-standard-32', 'n4-standard-48', 'n4-standard-64', 'n4-standard-80', 'n4-highmem-2', 'n4-highmem-4', 'n4-highmem-8', 'n4-highmem-16', 'n4-highmem-32', 'n4-highmem-48', 'n4-highmem-64', 'n4-highmem-80', 'n4-highcpu-2', 'n4-highcpu-4', 'n4-highcpu-8', 'n4-highcpu-16', 'n4-highcpu-32', 'n4-highcpu-48', 'n4-highcpu-64', 'n4-highcpu-80']"
                    - message: the t2a machine types are t2a-standard-{1, 2, 4, 8, 16, 32, 48}
                      rule: "!self.startsWith('t2a-') || self in ['t2a-standard-1', 't2a-standard-2', 't2a-standard-4', 't2a-standard-8', 't2a-standard-16', 't2a-standard-32', 't2a-standard-48']"
                    - message: the t2d machine types are t2d-standard-{1, 2, 4, 8, 16, 32, 48, 60}
                      rule: "!self.startsWith('t2d-') || self in ['t2d-standard-1', 't2d-standard-2', 't2d-standard-4', 't2d-standard-8', 't2d-standard-16', 't2d-standard-32', 't2d-standard-48', 't2d-standard-60']"
                    - message: >-
                        must be custom-VCPUS-MIB, where VCPUS is 1 or an even number up to 96, and MIB
                        is a multiple of 256 that gives each vCPU 0.9 to 6.5 GiB, or more with the suffix
                        -ext
                      rule: "!self.startsWith('custom-') || (self.matches('^custom-[0-9]{1,2}-[0-9]{1,7}(-ext)?$') && int(self.split('-')[1]) in [1, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62, 64, 66, 68, 70, 72, 74, 76, 78, 80, 82, 84, 86, 88, 90, 92, 94, 96] && int(self.split('-')[2]) % 256 == 0 && int(self.split('-')[2]) * 100 >= int(self.split('-')[1]) * 90 * 1024 && (self.endsWith('-ext') || int(self.split('-')[2]) * 100 <= int(self.split('-')[1]) * 650 * 1024))"
                    - message: >-
                        must be n2-custom-VCPUS-MIB, where VCPUS is an even number up to 32 or a
                        multiple of 4 up to 80, and MIB is a multiple of 256 that gives each vCPU 0.5 to 8 GiB,
                        or more with the suffix -ext
                      rule: "!self.startsWith('n2-custom-') || (self.matches('^n2-custom-[0-9]{1,2}-[0-9]{1,7}(-ext)?$') && int(self.split('-')[2]) in [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 36, 40, 44, 48, 52, 56, 60, 64, 68, 72, 76, 80] && int(self.split('-')[3]) % 256 == 0 && int(self.split('-')[3]) * 100 >= int(self.split('-')[2]) * 50 * 1024 && (self.endsWith('-ext') || int(self.split('-')[3]) * 100 <= int(self.split('-')[2]) * 800 * 1024))"
                    - message: >-
                        must be n2d-custom-VCPUS-MIB, where VCPUS is 2, 4, 8 or a multiple of 16 up to
                        96, and MIB is a multiple of 256 that gives each vCPU 0.5 to 8 GiB, or more with
                        the suffix -ext
                      rule: "!self.startsWith('n2d-custom-') || (self.matches('^n2d-custom-[0-9]{1,2}-[0-9]{1,7}(-ext)?$') && int(self.split('-')[2]) in [2, 4, 8, 16, 32, 48, 64, 80, 96] && int(self.split('-')[3]) % 256 == 0 && int(self.split('-')[3]) * 100 >= int(self.split('-')[2]) * 50 * 1024 && (self.endsWith('-ext') || int(self.split('-')[3]) * 100 <= int(self.split('-')[2]) * 800 * 1024))"
                    - message: >-
                        must be e2-custom-VCPUS-MIB, where VCPUS is an even number up to 32, and MIB is
                        a multiple of 256 that gives each vCPU 0.5 to 8 GiB
                      rule: "!self.startsWith('e2-custom-') || (self.matches('^e2-custom-[0-9]{1,2}-[0-9]{1,7}$') && int(self.split('-')[2]) in [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32] && int(self.split('-')[3]) % 256 == 0 && int(self.split('-')[3]) * 100 >= int(self.split('-')[2]) * 50 * 1024 && (self.endsWith('-ext') || int(self.split('-')[3]) * 100 <= int(self.split('-')[2]) * 800 * 1024))"
                  podTemplate:
                    description: |-
                      A PodTemplateSpec that is merged over each pod. The runner's container is named worker, and a
                      program's is named sdk. An unknown key stalls the job.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  serviceAccountName:
                    description: >-
                      The pods' ServiceAccount. Its API token is not mounted unless podTemplate asks
                      for that.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  volumeMounts:
                    description: Where the worker and sdk containers mount the volumes.
                    items:
                      description: VolumeMount describes a mounting of a Volume within a container.
                      properties:
                        mountPath:
                          description: >-
                            Path within the container at which the volume should be mounted.  Must not
                            contain ':'.
                          type: string
                        mountPropagation:
                          description: >-
                            mountPropagation determines how mounts are propagated from the host to
                            container and the other way around. When not set, MountPropagationNone is used. This
                            field is beta in 1.10. When RecursiveReadOnly is set to IfPossible or to Enabled,
                            MountPropagation must be None or unspecified (which defaults to None).
                          type: string
                        name:
                          description: This must match the Name of a Volume.
                          type: string
                        readOnly:
                          description: >-
                            Mounted read-only if true, read-write otherwise (false or unspecified).
                            Defaults to false.
                          type: boolean
                        recursiveReadOnly:
                          description: |-
                            RecursiveReadOnly specifies whether read-only mounts should be handled recursively.

                            If ReadOnly is false, this field has no meaning and must be unspecified.

                            If ReadOnly is true, and this field is set to Disabled, the mount is not made recursively read-only.  If this field is set to IfPossible, the mount is made recursively read-only, if it is supported by the container runtime.  If this field is set to Enabled, the mount is made recursively read-only if it is supported by the container runtime, otherwise the pod will not be started and an error will be generated to indicate the reason.

                            If this field is set to IfPossible or Enabled, MountPropagation must be set to None (or be unspecified, which defaults to None).

                            If this field is not specified, it is treated as an equivalent of Disabled.
                          type: string
                        subPath:
                          description: >-
                            Path within the volume from which the container's volume should be mounted.
                            Defaults to "" (volume's root).
                          type: string
                        subPathExpr:
                          description: >-
                            Expanded path within the volume from which the container's volume should be
                            mounted. Behaves similarly to SubPath but environment variable references
                            $(VAR_NAME) are expanded using the container's environment. Defaults to "" (volume's root).
                            SubPathExpr and SubPath are mutually exclusive.
                          type: string
                      required:
                      - mountPath
                      - name
                      type: object
                    type: array
                  volumes:
                    description: Volumes of each pod.
                    items:
                      description: >-
                        Volume represents a named volume in a pod that may be accessed by any container
                        in the pod.
                      properties:
                        awsElasticBlockStore:
                          description: "awsElasticBlockStore represents an AWS Disk resource that is attached to a kubelet's host machine and then exposed to the pod. Deprecated: AWSElasticBlockStore is deprecated. All operations for the in-tree awsElasticBlockStore type are redirected to the ebs.csi.aws.com CSI driver. More info: https://kubernetes.io/docs/concepts/storage/volumes#awselasticblockstore"
                          properties:
                            fsType:
                              description: "fsType is the filesystem type of the volume that you want to mount. Tip: Ensure that the filesystem type is supported by the host operating system. Examples: \"ext4\", \"xfs\", \"ntfs\". Implicitly inferred to be \"ext4\" if unspecified. More info: https://kubernetes.io/docs/concepts/storage/volumes#awselasticblockstore"
                              type: string
                            partition:
                              description: "partition is the partition in the volume that you want to mount. If omitted, the default is to mount by volume name. Examples: For volume /dev/sda1, you specify the partition as \"1\". Similarly, the volume partition for /dev/sda is \"0\" (or you can leave the property empty)."
                              format: int32
                              type: integer
                            readOnly:
                              description: "readOnly value true will force the readOnly setting in VolumeMounts. More info: https://kubernetes.io/docs/concepts/storage/volumes#awselasticblockstore"
                              type: boolean
                            volumeID:
                              description: "volumeID is unique ID of the persistent disk resource in AWS (Amazon EBS volume). More info: https://kubernetes.io/docs/concepts/storage/volumes#awselasticblockstore"
                              type: string
                          required:
                          - volumeID
                          type: object
                        azureDisk:
                          description: "azureDisk represents an Azure Data Disk mount on the host and bind mount to the pod. Deprecated: AzureDisk is deprecated. All operations for the in-tree azureDisk type are redirected to the disk.csi.azure.com CSI driver."
                          properties:
                            cachingMode:
                              description: "cachingMode is the Host Caching mode: None, Read Only, Read Write."
                              type: string
                            diskName:
                              description: diskName is the Name of the data disk in the blob storage
                              type: string
                            diskURI:
                              description: diskURI is the URI of data disk in the blob storage
                              type: string
                            fsType:
                              description: >-
                                fsType is Filesystem type to mount. Must be a filesystem type supported by the
                                host operating system. Ex. "ext4", "xfs", "ntfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            kind:
                              description: "kind expected values are Shared: multiple blob disks per storage account  Dedicated: single blob disk per storage account  Managed: azure managed data disk (only in managed availability set). defaults to shared"
                              type: string
                            readOnly:
                              description: >-
                                readOnly Defaults to false (read/write). ReadOnly here will force the ReadOnly
                                setting in VolumeMounts.
                              type: boolean
                          required:
                          - diskName
                          - diskURI
                          type: object
                        azureFile:
                          description: "azureFile represents an Azure File Service mount on the host and bind mount to the pod. Deprecated: AzureFile is deprecated. All operations for the in-tree azureFile type are redirected to the file.csi.azure.com CSI driver."
                          properties:
                            readOnly:
                              description: >-
                                readOnly defaults to false (read/write). ReadOnly here will force the ReadOnly
                                setting in VolumeMounts.
                              type: boolean
                            secretName:
                              description: >-
                                secretName is the  name of secret that contains Azure Storage Account Name and
                                Key
                              type: string
                            shareName:
                              description: shareName is the azure share Name
                              type: string
                          required:
                          - secretName
                          - shareName
                          type: object
                        cephfs:
                          description: "cephFS represents a Ceph FS mount on the host that shares a pod's lifetime. Deprecated: CephFS is deprecated and the in-tree cephfs type is no longer supported."
                          properties:
                            monitors:
                              description: "monitors is Required: Monitors is a collection of Ceph monitors More info: https://examples.k8s.io/volumes/cephfs/README.md#how-to-use-it"
                              items:
                                type: string
                              type: array
                            path:
                              description: "path is Optional: Used as the mounted root, rather than the full Ceph tree, default is /"
                              type: string
                            readOnly:
                              description: "readOnly is Optional: Defaults to false (read/write). ReadOnly here will force the ReadOnly setting in VolumeMounts. More info: https://examples.k8s.io/volumes/cephfs/README.md#how-to-use-it"
                              type: boolean
                            secretFile:
                              description: "secretFile is Optional: SecretFile is the path to key ring for User, default is /etc/ceph/user.secret More info: https://examples.k8s.io/volumes/cephfs/README.md#how-to-use-it"
                              type: string
                            secretRef:
                              description: "secretRef is Optional: SecretRef is reference to the authentication secret for User, default is empty. More info: https://examples.k8s.io/volumes/cephfs/README.md#how-to-use-it"
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            user:
                              description: "user is optional: User is the rados user name, default is admin More info: https://examples.k8s.io/volumes/cephfs/README.md#how-to-use-it"
                              type: string
                          required:
                          - monitors
                          type: object
                        cinder:
                          description: "cinder represents a cinder volume attached and mounted on kubelets host machine. Deprecated: Cinder is deprecated. All operations for the in-tree cinder type are redirected to the cinder.csi.openstack.org CSI driver. More info: https://examples.k8s.io/mysql-cinder-pd/README.md"
                          properties:
                            fsType:
                              description: "fsType is the filesystem type to mount. Must be a filesystem type supported by the host operating system. Examples: \"ext4\", \"xfs\", \"ntfs\". Implicitly inferred to be \"ext4\" if unspecified. More info: https://examples.k8s.io/mysql-cinder-pd/README.md"
                              type: string
                            readOnly:
                              description: "readOnly defaults to false (read/write). ReadOnly here will force the ReadOnly setting in VolumeMounts. More info: https://examples.k8s.io/mysql-cinder-pd/README.md"
                              type: boolean
                            secretRef:
                              description: "secretRef is optional: points to a secret object containing parameters used to connect to OpenStack."
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            volumeID:
                              description: "volumeID used to identify the volume in cinder. More info: https://examples.k8s.io/mysql-cinder-pd/README.md"
                              type: string
                          required:
                          - volumeID
                          type: object
                        configMap:
                          description: configMap represents a configMap that should populate this volume
                          properties:
                            defaultMode:
                              description: "defaultMode is optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                              format: int32
                              type: integer
                            items:
                              description: >-
                                items if unspecified, each key-value pair in the Data field of the referenced
                                ConfigMap will be projected into the volume as a file whose name is the key and
                                content is the value. If specified, the listed keys will be projected into the
                                specified paths, and unlisted keys will not be present. If a key is specified which
                                is not present in the ConfigMap, the volume setup will error unless it is marked
                                optional. Paths must be relative and may not contain the '..' path or start with
                                '..'.
                              items:
                                description: Maps a string key to a path within a volume.
                                properties:
                                  key:
                                    description: key is the key to project.
                                    type: string
                                  mode:
                                    description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                    format: int32
                                    type: integer
                                  path:
                                    description: >-
                                      path is the relative path of the file to map the key to. May not be an absolute
                                      path. May not contain the path element '..'. May not start with the string '..'.
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: optional specify whether the ConfigMap or its keys must be defined
                              type: boolean
                          required:
                          - name
                          type: object
                        csi:
                          description: >-
                            csi (Container Storage Interface) represents ephemeral storage that is handled
                            by certain external CSI drivers.
                          properties:
                            driver:
                              description: >-
                                driver is the name of the CSI driver that handles this volume. Consult with
                                your admin for the correct name as registered in the cluster.
                              type: string
                            fsType:
                              description: >-
                                fsType to mount. Ex. "ext4", "xfs", "ntfs". If not provided, the empty value is
                                passed to the associated CSI driver which will determine the default filesystem
                                to apply.
                              type: string
                            nodePublishSecretRef:
                              description: >-
                                nodePublishSecretRef is a reference to the secret object containing sensitive
                                information to pass to the CSI driver to complete the CSI NodePublishVolume and
                                NodeUnpublishVolume calls. This field is optional, and  may be empty if no secret
                                is required. If the secret object contains more than one secret, all secret
                                references are passed.
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            readOnly:
                              description: >-
                                readOnly specifies a read-only configuration for the volume. Defaults to false
                                (read/write).
                              type: boolean
                            volumeAttributes:
                              additionalProperties:
                                type: string
                              description: >-
                                volumeAttributes stores driver-specific properties that are passed to the CSI
                                driver. Consult your driver's documentation for supported values.
                              type: object
                          required:
                          - driver
                          type: object
                        downwardAPI:
                          description: >-
                            downwardAPI represents downward API about the pod that should populate this
                            volume
                          properties:
                            defaultMode:
                              description: "Optional: mode bits to use on created files by default. Must be a Optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                              format: int32
                              type: integer
                            items:
                              description: Items is a list of downward API volume file
                              items:
                                description: >-
                                  DownwardAPIVolumeFile represents information to create the file containing the
                                  pod field
                                properties:
                                  fieldRef:
                                    description: "Required: Selects a field of the pod: only annotations, labels, name, namespace and uid are supported."
                                    properties:
                                      apiVersion:
                                        description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                        type: string
                                      fieldPath:
                                        description: Path of the field to select in the specified API version.
                                        type: string
                                    required:
                                    - fieldPath
                                    type: object
                                  mode:
                                    description: "Optional: mode bits used to set permissions on this file, must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                    format: int32
                                    type: integer
                                  path:
                                    description: "Required: Path is  the relative path name of the file to be created. Must not be absolute or contain the '..' path. Must be utf-8 encoded. The first item of the relative path must not start with '..'"
                                    type: string
                                  resourceFieldRef:
                                    description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, requests.cpu and requests.memory) are currently supported."
                                    properties:
                                      containerName:
                                        description: "Container name: required for volumes, optional for env vars"
                                        type: string
                                      divisor:
                                        description: Specifies the output format of the exposed resources, defaults to "1"
                                        nullable: true
                                        x-kubernetes-int-or-string: true
                                      resource:
                                        description: "Required: resource to select"
                                        type: string
                                    required:
                                    - resource
                                    type: object
                                required:
                                - path
                                type: object
                              type: array
                          type: object
                        emptyDir:
                          description: "emptyDir represents a temporary directory that shares a pod's lifetime. More info: https://kubernetes.io/docs/concepts/storage/volumes#emptydir"
                          properties:
                            medium:
                              description: "medium represents what type of storage medium should back this directory. The default is \"\" which means to use the node's default medium. Must be an empty string (default) or Memory. More info: https://kubernetes.io/docs/concepts/storage/volumes#emptydir"
                              type: string
                            sizeLimit:
                              description: "sizeLimit is the total amount of local storage required for this EmptyDir volume. The size limit is also applicable for memory medium. The maximum usage on memory medium EmptyDir would be the minimum value between the SizeLimit specified here and the sum of memory limits of all containers in a pod. The default is nil which means that the limit is undefined. More info: https://kubernetes.io/docs/concepts/storage/volumes#emptydir"
                              nullable: true
                              x-kubernetes-int-or-string: true
                          type: object
                        ephemeral:
                          description: |-
                            ephemeral represents a volume that is handled by a cluster storage driver. The volume's lifecycle is tied to the pod that defines it - it will be created before the pod starts, and deleted when the pod is removed.

                            Use this if: a) the volume is only needed while the pod runs, b) features of normal volumes like restoring from snapshot or capacity
                               tracking are needed,
                            c) the storage driver is specified through a storage class, and d) the storage driver supports dynamic volume provisioning through
                               a PersistentVolumeClaim (see EphemeralVolumeSource for more
                               information on the connection between this volume type
                               and PersistentVolumeClaim).

                            Use PersistentVolumeClaim or one of the vendor-specific APIs for volumes that persist for longer than the lifecycle of an individual pod.

                            Use CSI for light-weight local ephemeral volumes if the CSI driver is meant to be used that way - see the documentation of the driver for more information.

                            A pod can use both types of ephemeral volumes and persistent volumes at the same time.
                          properties:
                            volumeClaimTemplate:
                              description: |-
                                Will be used to create a stand-alone PVC to provision the volume. The pod in which this EphemeralVolumeSource is embedded will be the owner of the PVC, i.e. the PVC will be deleted together with the pod.  The name of the PVC will be `<pod name>-<volume name>` where `<volume name>` is the name from the `PodSpec.Volumes` array entry. Pod validation will reject the pod if the concatenated name is not valid for a PVC (for example, too long).

                                An existing PVC with that name that is not owned by the pod will *not* be used for the pod to avoid using an unrelated volume by mistake. Starting the pod is then blocked until the unrelated PVC is removed. If such a pre-created PVC is meant to be used by the pod, the PVC has to updated with an owner reference to the pod once the pod exists. Normally this should not be necessary, but it may be useful when manually reconstructing a broken cluster.

                                This field is read-only and no changes will be made by Kubernetes to the PVC after it has been created.

                                Required, must not be nil.
                              properties:
                                metadata:
                                  description: >-
                                    May contain labels and annotations that will be copied into the PVC when
                                    creating it. No other fields are allowed and will be rejected during validation.
                                  properties:
                                    annotations:
                                      additionalProperties:
                                        type: string
                                      description: "Annotations is an unstructured key value map stored with a resource that may be set by external tools to store and retrieve arbitrary metadata. They are not queryable and should be preserved when modifying objects. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/annotations"
                                      type: object
                                    creationTimestamp:
                                      description: |-
                                        CreationTimestamp is a timestamp representing the server time when this object was created. It is not guaranteed to be set in happens-before order across separate operations. Clients may not set this value. It is represented in RFC3339 form and is in UTC.

                                        Populated by the system. Read-only. Null for lists. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#metadata
                                      format: date-time
                                      type: string
                                    deletionGracePeriodSeconds:
                                      description: >-
                                        Number of seconds allowed for this object to gracefully terminate before it
                                        will be removed from the system. Only set when deletionTimestamp is also set. May
                                        only be shortened. Read-only.
                                      format: int64
                                      type: integer
                                    deletionTimestamp:
                                      description: |-
                                        DeletionTimestamp is RFC 3339 date and time at which this resource will be deleted. This field is set by the server when a graceful deletion is requested by the user, and is not directly settable by a client. The resource is expected to be deleted (no longer visible from resource lists, and not reachable by name) after the time in this field, once the finalizers list is empty. As long as the finalizers list contains items, deletion is blocked. Once the deletionTimestamp is set, this value may not be unset or be set further into the future, although it may be shortened or the resource may be deleted prior to this time. For example, a user may request that a pod is deleted in 30 seconds. The Kubelet will react by sending a graceful termination signal to the containers in the pod. After that 30 seconds, the Kubelet will send a hard termination signal (SIGKILL) to the container and after cleanup, remove the pod from the API. In the presence of network partitions, this object may still exist after this timestamp, until an administrator or automated process can determine the resource is fully terminated. If not set, graceful deletion of the object has not been requested.

                                        Populated by the system when a graceful deletion is requested. Read-only. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#metadata
                                      format: date-time
                                      type: string
                                    finalizers:
                                      description: >-
                                        Must be empty before the object is deleted from the registry. Each entry is an
                                        identifier for the responsible component that will remove the entry from the
                                        list. If the deletionTimestamp of the object is non-nil, entries in this list can
                                        only be removed. Finalizers may be processed and removed in any order.  Order is NOT
                                        enforced because it introduces significant risk of stuck finalizers. finalizers
                                        is a shared field, any actor with permission can reorder it. If the finalizer
                                        list is processed in order, then this can lead to a situation in which the component
                                        responsible for the first finalizer in the list is waiting for a signal (field
                                        value, external system, or other) produced by a component responsible for a
                                        finalizer later in the list, resulting in a deadlock. Without enforced ordering
                                        finalizers are free to order amongst themselves and are not vulnerable to ordering
                                        changes in the list.
                                      items:
                                        type: string
                                      type: array
                                    generateName:
                                      description: |-
                                        GenerateName is an optional prefix, used by the server, to generate a unique name ONLY IF the Name field has not been provided. If this field is used, the name returned to the client will be different than the name passed. This value will also be combined with a unique suffix. The provided value has the same validation rules as the Name field, and may be truncated by the length of the suffix required to make the value unique on the server.

                                        If this field is specified and the generated name exists, the server will return a 409.

                                        Applied only if Name is not specified. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#idempotency
                                      type: string
                                    generation:
                                      description: >-
                                        A sequence number representing a specific generation of the desired state.
                                        Populated by the system. Read-only.
                                      format: int64
                                      type: integer
                                    labels:
                                      additionalProperties:
                                        type: string
                                      description: "Map of string keys and values that can be used to organize and categorize (scope and select) objects. May match selectors of replication controllers and services. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/labels"
                                      type: object
                                    managedFields:
                                      description: >-
                                        ManagedFields maps workflow-id and version to the set of fields that are
                                        managed by that workflow. This is mostly for internal housekeeping, and users typically
                                        shouldn't need to set or understand this field. A workflow can be the user's
                                        name, a controller's name, or the name of a specific apply path like "ci-cd". The
                                        set of fields is always in the version that the workflow used when modifying the
                                        object.
                                      items:
                                        description: >-
                                          ManagedFieldsEntry is a workflow-id, a FieldSet and the group version of the
                                          resource that the fieldset applies to.
                                        properties:
                                          apiVersion:
                                            description: >-
                                              APIVersion defines the version of this resource that this field set applies to.
                                              The format is "group/version" just like the top-level APIVersion field. It is
                                              necessary to track the version of a field set because it cannot be automatically
                                              converted.
                                            type: string
                                          fieldsType:
                                            description: "FieldsType is the discriminator for the different fields format and version. There is currently only one possible value: \"FieldsV1\""
                                            type: string
                                          fieldsV1:
                                            description: >-
                                              FieldsV1 holds the first JSON version format as described in the "FieldsV1"
                                              type.
                                            type: object
                                          manager:
                                            description: Manager is an identifier of the workflow managing these fields.
                                            type: string
                                          operation:
                                            description: >-
                                              Operation is the type of operation which lead to this ManagedFieldsEntry being
                                              created. The only valid values for this field are 'Apply' and 'Update'.
                                            type: string
                                          subresource:
                                            description: >-
                                              Subresource is the name of the subresource used to update that object, or empty
                                              string if the object was updated through the main resource. The value of this
                                              field is used to distinguish between managers, even if they share the same name.
                                              For example, a status update will be distinct from a regular update using the same
                                              manager name. Note that the APIVersion field is not related to the Subresource
                                              field and it always corresponds to the version of the main resource.
                                            type: string
                                          time:
                                            description: >-
                                              Time is the timestamp of when the ManagedFields entry was added. The timestamp
                                              will also be updated if a field is added, the manager changes any of the owned
                                              fields value or removes a field. The timestamp does not update when a field is
                                              removed from the entry because another manager took it over.
                                            format: date-time
                                            type: string
                                        type: object
                                      type: array
                                    name:
                                      description: "Name must be unique within a namespace. Is required when creating resources, although some resources may allow a client to request the generation of an appropriate name automatically. Name is primarily intended for creation idempotence and configuration definition. Cannot be updated. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#names"
                                      type: string
                                    namespace:
                                      description: |-
                                        Namespace defines the space within which each name must be unique. An empty namespace is equivalent to the "default" namespace, but "default" is the canonical representation. Not all objects are required to be scoped to a namespace - the value of this field for those objects will be empty.

                                        Must be a DNS_LABEL. Cannot be updated. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces
                                      type: string
                                    ownerReferences:
                                      description: >-
                                        List of objects depended by this object. If ALL objects in the list have been
                                        deleted, this object will be garbage collected. If this object is managed by a
                                        controller, then an entry in this list will point to this controller, with the
                                        controller field set to true. There cannot be more than one managing controller.
                                      items:
                                        description: >-
                                          OwnerReference contains enough information to let you identify an owning
                                          object. An owning object must be in the same namespace as the dependent, or be
                                          cluster-scoped, so there is no namespace field.
                                        properties:
                                          apiVersion:
                                            description: API version of the referent.
                                            type: string
                                          blockOwnerDeletion:
                                            description: >-
                                              If true, AND if the owner has the "foregroundDeletion" finalizer, then the
                                              owner cannot be deleted from the key-value store until this reference is removed. See
                                              https://kubernetes.io/docs/concepts/architecture/garbage-collection/#foreground-deletion for how the garbage collector interacts with this field and enforces the foreground deletion. Defaults to false. To set this field, a user needs "delete" permission of the owner, otherwise 422 (Unprocessable Entity) will be returned.
                                            type: boolean
                                          controller:
                                            description: If true, this reference points to the managing controller.
                                            type: boolean
                                          kind:
                                            description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                                            type: string
                                          name:
                                            description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#names"
                                            type: string
                                          uid:
                                            description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#uids"
                                            type: string
                                        required:
                                        - apiVersion
                                        - kind
                                        - name
                                        - uid
                                        type: object
                                      type: array
                                    resourceVersion:
                                      description: |-
                                        An opaque value that represents the internal version of this object that can be used by clients to determine when objects have changed. May be used for optimistic concurrency, change detection, and the watch operation on a resource or set of resources. Clients must treat these values as opaque and passed unmodified back to the server. They may only be valid for a particular resource or set of resources.

                                        Populated by the system. Read-only. Value must be treated as opaque by clients and . More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency
                                      type: string
                                    selfLink:
                                      description: "Deprecated: selfLink is a legacy read-only field that is no longer populated by the system."
                                      type: string
                                    uid:
                                      description: |-
                                        UID is the unique in time and space value for this object. It is typically generated by the server on successful creation of a resource and is not allowed to change on PUT operations.

                                        Populated by the system. Read-only. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#uids
                                      type: string
                                  type: object
                                spec:
                                  description: >-
                                    The specification for the PersistentVolumeClaim. The entire content is copied
                                    unchanged into the PVC that gets created from this template. The same fields as in
                                    a PersistentVolumeClaim are also valid here.
                                  properties:
                                    accessModes:
                                      description: "accessModes contains the desired access modes the volume should have. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#access-modes-1"
                                      items:
                                        type: string
                                      type: array
                                    dataSource:
                                      description: "dataSource field can be used to specify either: * An existing VolumeSnapshot object (snapshot.storage.k8s.io/VolumeSnapshot) * An existing PVC (PersistentVolumeClaim) If the provisioner or an external controller can support the specified data source, it will create a new volume based on the contents of the specified data source. When the AnyVolumeDataSource feature gate is enabled, dataSource contents will be copied to dataSourceRef, and dataSourceRef contents will be copied to dataSource when dataSourceRef.namespace is not specified. If the namespace is specified, then dataSourceRef will not be copied to dataSource."
                                      properties:
                                        apiGroup:
                                          description: >-
                                            APIGroup is the group for the resource being referenced. If APIGroup is not
                                            specified, the specified Kind must be in the core API group. For any other
                                            third-party types, APIGroup is required.
                                          type: string
                                        kind:
                                          description: Kind is the type of resource being referenced
                                          type: string
                                        name:
                                          description: Name is the name of resource being referenced
                                          type: string
                                      required:
                                      - kind
                                      - name
                                      type: object
                                    dataSourceRef:
                                      description: |-
                                        dataSourceRef specifies the object from which to populate the volume with data, if a non-empty volume is desired. This may be any object from a non-empty API group (non core object) or a PersistentVolumeClaim object. When this field is specified, volume binding will only succeed if the type of the specified object matches some installed volume populator or dynamic provisioner. This field will replace the functionality of the dataSource field and as such if both fields are non-empty, they must have the same value. For backwards compatibility, when namespace isn't specified in dataSourceRef, both fields (dataSource and dataSourceRef) will be set to the same value automatically if one of them is empty and the other is non-empty. When namespace is specified in dataSourceRef, dataSource isn't set to the same value and must be empty. There are three important differences between dataSource and dataSourceRef: * While dataSource only allows two specific types of objects, dataSourceRef
                                          allows any non-core object, as well as PersistentVolumeClaim objects.
                                        * While dataSource ignores disallowed values (dropping them), dataSourceRef
                                          preserves all values, and generates an error if a disallowed value is
                                          specified.
                                        * While dataSource only allows local objects, dataSourceRef allows objects
                                          in any namespaces.
                                        (Beta) Using this field requires the AnyVolumeDataSource feature gate to be enabled. (Alpha) Using the namespace field of dataSourceRef requires the CrossNamespaceVolumeDataSource feature gate to be enabled.
                                      properties:
                                        apiGroup:
                                          description: >-
                                            APIGroup is the group for the resource being referenced. If APIGroup is not
                                            specified, the specified Kind must be in the core API group. For any other
                                            third-party types, APIGroup is required.
                                          type: string
                                        kind:
                                          description: Kind is the type of resource being referenced
                                          type: string
                                        name:
                                          description: Name is the name of resource being referenced
                                          type: string
                                        namespace:
                                          description: >-
                                            Namespace is the namespace of resource being referenced Note that when a
                                            namespace is specified, a gateway.networking.k8s.io/ReferenceGrant object is required
                                            in the referent namespace to allow that namespace's owner to accept the reference.
                                            See the ReferenceGrant documentation for details. (Alpha) This field requires
                                            the CrossNamespaceVolumeDataSource feature gate to be enabled.
                                          type: string
                                      required:
                                      - kind
                                      - name
                                      type: object
                                    resources:
                                      description: "resources represents the minimum resources the volume should have. If RecoverVolumeExpansionFailure feature is enabled users are allowed to specify resource requirements that are lower than previous value but must still be higher than capacity recorded in the status field of the claim. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#resources"
                                      properties:
                                        limits:
                                          additionalProperties:
                                            description: |-
                                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                              The serialization format is:

                                              ``` <quantity>        ::= <signedNumber><suffix>

                                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                              The sign will be omitted unless the number is negative.

                                              Examples:

                                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                                            x-kubernetes-int-or-string: true
                                          description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                                          type: object
                                        requests:
                                          additionalProperties:
                                            description: |-
                                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                              The serialization format is:

                                              ``` <quantity>        ::= <signedNumber><suffix>

                                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                              The sign will be omitted unless the number is negative.

                                              Examples:

                                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                                            x-kubernetes-int-or-string: true
                                          description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                                          type: object
                                      type: object
                                    selector:
                                      description: selector is a label query over volumes to consider for binding.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    storageClassName:
                                      description: "storageClassName is the name of the StorageClass required by the claim. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#class-1"
                                      type: string
                                    volumeAttributesClassName:
                                      description: "volumeAttributesClassName may be used to set the VolumeAttributesClass used by this claim. If specified, the CSI driver will create or update the volume with the attributes defined in the corresponding VolumeAttributesClass. This has a different purpose than storageClassName, it can be changed after the claim is created. An empty string value means that no VolumeAttributesClass will be applied to the claim but it's not allowed to reset this field to empty string once it is set. If unspecified and the PersistentVolumeClaim is unbound, the default VolumeAttributesClass will be set by the persistentvolume controller if it exists. If the resource referred to by volumeAttributesClass does not exist, this PersistentVolumeClaim will be set to a Pending state, as reflected by the modifyVolumeStatus field, until such as a resource exists. More info: https://kubernetes.io/docs/concepts/storage/volume-attributes-classes/ (Beta) Using this field requires the VolumeAttributesClass feature gate to be enabled (off by default)."
                                      type: string
                                    volumeMode:
                                      description: >-
                                        volumeMode defines what type of volume is required by the claim. Value of
                                        Filesystem is implied when not included in claim spec.
                                      type: string
                                    volumeName:
                                      description: volumeName is the binding reference to the PersistentVolume backing this claim.
                                      type: string
                                  type: object
                              required:
                              - spec
                              type: object
                          type: object
                        fc:
                          description: >-
                            fc represents a Fibre Channel resource that is attached to a kubelet's host
                            machine and then exposed to the pod.
                          properties:
                            fsType:
                              description: >-
                                fsType is the filesystem type to mount. Must be a filesystem type supported by
                                the host operating system. Ex. "ext4", "xfs", "ntfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            lun:
                              description: "lun is Optional: FC target lun number"
                              format: int32
                              type: integer
                            readOnly:
                              description: "readOnly is Optional: Defaults to false (read/write). ReadOnly here will force the ReadOnly setting in VolumeMounts."
                              type: boolean
                            targetWWNs:
                              description: "targetWWNs is Optional: FC target worldwide names (WWNs)"
                              items:
                                type: string
                              type: array
                            wwids:
                              description: "wwids Optional: FC volume world wide identifiers (wwids) Either wwids or combination of targetWWNs and lun must be set, but not both simultaneously."
                              items:
                                type: string
                              type: array
                          type: object
                        flexVolume:
                          description: "flexVolume represents a generic volume resource that is provisioned/attached using an exec based plugin. Deprecated: FlexVolume is deprecated. Consider using a CSIDriver instead."
                          properties:
                            driver:
                              description: driver is the name of the driver to use for this volume.
                              type: string
                            fsType:
                              description: >-
                                fsType is the filesystem type to mount. Must be a filesystem type supported by
                                the host operating system. Ex. "ext4", "xfs", "ntfs". The default filesystem
                                depends on FlexVolume script.
                              type: string
                            options:
                              additionalProperties:
                                type: string
                              description: "options is Optional: this field holds extra command options if any."
                              type: object
                            readOnly:
                              description: "readOnly is Optional: defaults to false (read/write). ReadOnly here will force the ReadOnly setting in VolumeMounts."
                              type: boolean
                            secretRef:
                              description: "secretRef is Optional: secretRef is reference to the secret object containing sensitive information to pass to the plugin scripts. This may be empty if no secret object is specified. If the secret object contains more than one secret, all secrets are passed to the plugin scripts."
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - driver
                          type: object
                        flocker:
                          description: "flocker represents a Flocker volume attached to a kubelet's host machine. This depends on the Flocker control service being running. Deprecated: Flocker is deprecated and the in-tree flocker type is no longer supported."
                          properties:
                            datasetName:
                              description: >-
                                datasetName is Name of the dataset stored as metadata -> name on the dataset
                                for Flocker should be considered as deprecated
                              type: string
                            datasetUUID:
                              description: >-
                                datasetUUID is the UUID of the dataset. This is unique identifier of a Flocker
                                dataset
                              type: string
                          type: object
                        gcePersistentDisk:
                          description: "gcePersistentDisk represents a GCE Disk resource that is attached to a kubelet's host machine and then exposed to the pod. Deprecated: GCEPersistentDisk is deprecated. All operations for the in-tree gcePersistentDisk type are redirected to the pd.csi.storage.gke.io CSI driver. More info: https://kubernetes.io/docs/concepts/storage/volumes#gcepersistentdisk"
                          properties:
                            fsType:
                              description: "fsType is filesystem type of the volume that you want to mount. Tip: Ensure that the filesystem type is supported by the host operating system. Examples: \"ext4\", \"xfs\", \"ntfs\". Implicitly inferred to be \"ext4\" if unspecified. More info: https://kubernetes.io/docs/concepts/storage/volumes#gcepersistentdisk"
                              type: string
                            partition:
                              description: "partition is the partition in the volume that you want to mount. If omitted, the default is to mount by volume name. Examples: For volume /dev/sda1, you specify the partition as \"1\". Similarly, the volume partition for /dev/sda is \"0\" (or you can leave the property empty). More info: https://kubernetes.io/docs/concepts/storage/volumes#gcepersistentdisk"
                              format: int32
                              type: integer
                            pdName:
                              description: "pdName is unique name of the PD resource in GCE. Used to identify the disk in GCE. More info: https://kubernetes.io/docs/concepts/storage/volumes#gcepersistentdisk"
                              type: string
                            readOnly:
                              description: "readOnly here will force the ReadOnly setting in VolumeMounts. Defaults to false. More info: https://kubernetes.io/docs/concepts/storage/volumes#gcepersistentdisk"
                              type: boolean
                          required:
                          - pdName
                          type: object
                        gitRepo:
                          description: "gitRepo represents a git repository at a particular revision. Deprecated: GitRepo is deprecated. To provision a container with a git repo, mount an EmptyDir into an InitContainer that clones the repo using git, then mount the EmptyDir into the Pod's container."
                          properties:
                            directory:
                              description: >-
                                directory is the target directory name. Must not contain or start with '..'. 
                                If '.' is supplied, the volume directory will be the git repository.  Otherwise,
                                if specified, the volume will contain the git repository in the subdirectory with
                                the given name.
                              type: string
                            repository:
                              description: repository is the URL
                              type: string
                            revision:
                              description: revision is the commit hash for the specified revision.
                              type: string
                          required:
                          - repository
                          type: object
                        glusterfs:
                          description: "glusterfs represents a Glusterfs mount on the host that shares a pod's lifetime. Deprecated: Glusterfs is deprecated and the in-tree glusterfs type is no longer supported. More info: https://examples.k8s.io/volumes/glusterfs/README.md"
                          properties:
                            endpoints:
                              description: "endpoints is the endpoint name that details Glusterfs topology. More info: https://examples.k8s.io/volumes/glusterfs/README.md#create-a-pod"
                              type: string
                            path:
                              description: "path is the Glusterfs volume path. More info: https://examples.k8s.io/volumes/glusterfs/README.md#create-a-pod"
                              type: string
                            readOnly:
                              description: "readOnly here will force the Glusterfs volume to be mounted with read-only permissions. Defaults to false. More info: https://examples.k8s.io/volumes/glusterfs/README.md#create-a-pod"
                              type: boolean
                          required:
                          - endpoints
                          - path
                          type: object
                        hostPath:
                          description: "hostPath represents a pre-existing file or directory on the host machine that is directly exposed to the container. This is generally used for system agents or other privileged things that are allowed to see the host machine. Most containers will NOT need this. More info: https://kubernetes.io/docs/concepts/storage/volumes#hostpath"
                          properties:
                            path:
                              description: "path of the directory on the host. If the path is a symlink, it will follow the link to the real path. More info: https://kubernetes.io/docs/concepts/storage/volumes#hostpath"
                              type: string
                            type:
                              description: "type for HostPath Volume Defaults to \"\" More info: https://kubernetes.io/docs/concepts/storage/volumes#hostpath"
                              type: string
                          required:
                          - path
                          type: object
                        image:
                          description: |-
                            image represents an OCI object (a container image or artifact) pulled and mounted on the kubelet's host machine. The volume is resolved at pod startup depending on which PullPolicy value is provided:

                            - Always: the kubelet always attempts to pull the reference. Container creation will fail If the pull fails. - Never: the kubelet never pulls the reference and only uses a local image or artifact. Container creation will fail if the reference isn't present. - IfNotPresent: the kubelet pulls if the reference isn't already present on disk. Container creation will fail if the reference isn't present and the pull fails.

                            The volume gets re-resolved if the pod gets deleted and recreated, which means that new remote content will become available on pod recreation. A failure to resolve or pull the image during pod startup will block containers from starting and may add significant latency. Failures will be retried using normal volume backoff and will be reported on the pod reason and message. The types of objects that may be mounted by this volume are defined by the container runtime implementation on a host machine and at minimum must include all valid types supported by the container image field. The OCI object gets mounted in a single directory (spec.containers[*].volumeMounts.mountPath) by merging the manifest layers in the same way as for container images. The volume will be mounted read-only (ro) and non-executable files (noexec). Sub path mounts for containers are not supported (spec.containers[*].volumeMounts.subpath) before 1.33. The field spec.securityContext.fsGroupChangePolicy has no effect on this volume type.
                          properties:
                            pullPolicy:
                              description: "Policy for pulling OCI objects. Possible values are: Always: the kubelet always attempts to pull the reference. Container creation will fail If the pull fails. Never: the kubelet never pulls the reference and only uses a local image or artifact. Container creation will fail if the reference isn't present. IfNotPresent: the kubelet pulls if the reference isn't already present on disk. Container creation will fail if the reference isn't present and the pull fails. Defaults to Always if :latest tag is specified, or IfNotPresent otherwise."
                              type: string
                            reference:
                              description: "Required: Image or artifact reference to be used. Behaves in the same way as pod.spec.containers[*].image. Pull secrets will be assembled in the same way as for the container image by looking up node credentials, SA image pull secrets, and pod spec image pull secrets. More info: https://kubernetes.io/docs/concepts/containers/images This field is optional to allow higher level config management to default or override container images in workload controllers like Deployments and StatefulSets."
                              type: string
                          type: object
                        iscsi:
                          description: "iscsi represents an ISCSI Disk resource that is attached to a kubelet's host machine and then exposed to the pod. More info: https://examples.k8s.io/volumes/iscsi/README.md"
                          properties:
                            chapAuthDiscovery:
                              description: chapAuthDiscovery defines whether support iSCSI Discovery CHAP authentication
                              type: boolean
                            chapAuthSession:
                              description: chapAuthSession defines whether support iSCSI Session CHAP authentication
                              type: boolean
                            fsType:
                              description: "fsType is the filesystem type of the volume that you want to mount. Tip: Ensure that the filesystem type is supported by the host operating system. Examples: \"ext4\", \"xfs\", \"ntfs\". Implicitly inferred to be \"ext4\" if unspecified. More info: https://kubernetes.io/docs/concepts/storage/volumes#iscsi"
                              type: string
                            initiatorName:
                              description: >-
                                initiatorName is the custom iSCSI Initiator Name. If initiatorName is specified
                                with iscsiInterface simultaneously, new iSCSI interface <target portal>:<volume
                                name> will be created for the connection.
                              type: string
                            iqn:
                              description: iqn is the target iSCSI Qualified Name.
                              type: string
                            iscsiInterface:
                              description: >-
                                iscsiInterface is the interface Name that uses an iSCSI transport. Defaults to
                                'default' (tcp).
                              type: string
                            lun:
                              description: lun represents iSCSI Target Lun number.
                              format: int32
                              type: integer
                            portals:
                              description: >-
                                portals is the iSCSI Target Portal List. The portal is either an IP or
                                ip_addr:port if the port is other than default (typically TCP ports 860 and 3260).
                              items:
                                type: string
                              type: array
                            readOnly:
                              description: >-
                                readOnly here will force the ReadOnly setting in VolumeMounts. Defaults to
                                false.
                              type: boolean
                            secretRef:
                              description: secretRef is the CHAP Secret for iSCSI target and initiator authentication
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            targetPortal:
                              description: >-
                                targetPortal is iSCSI Target Portal. The Portal is either an IP or ip_addr:port
                                if the port is other than default (typically TCP ports 860 and 3260).
                              type: string
                          required:
                          - iqn
                          - lun
                          - targetPortal
                          type: object
                        name:
                          description: "name of the volume. Must be a DNS_LABEL and unique within the pod. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        nfs:
                          description: "nfs represents an NFS mount on the host that shares a pod's lifetime More info: https://kubernetes.io/docs/concepts/storage/volumes#nfs"
                          properties:
                            path:
                              description: "path that is exported by the NFS server. More info: https://kubernetes.io/docs/concepts/storage/volumes#nfs"
                              type: string
                            readOnly:
                              description: "readOnly here will force the NFS export to be mounted with read-only permissions. Defaults to false. More info: https://kubernetes.io/docs/concepts/storage/volumes#nfs"
                              type: boolean
                            server:
                              description: "server is the hostname or IP address of the NFS server. More info: https://kubernetes.io/docs/concepts/storage/volumes#nfs"
                              type: string
                          required:
                          - path
                          - server
                          type: object
                        persistentVolumeClaim:
                          description: "persistentVolumeClaimVolumeSource represents a reference to a PersistentVolumeClaim in the same namespace. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#persistentvolumeclaims"
                          properties:
                            claimName:
                              description: "claimName is the name of a PersistentVolumeClaim in the same namespace as the pod using this volume. More info: https://kubernetes.io/docs/concepts/storage/persistent-volumes#persistentvolumeclaims"
                              type: string
                            readOnly:
                              description: readOnly Will force the ReadOnly setting in VolumeMounts. Default false.
                              type: boolean
                          required:
                          - claimName
                          type: object
                        photonPersistentDisk:
                          description: "photonPersistentDisk represents a PhotonController persistent disk attached and mounted on kubelets host machine. Deprecated: PhotonPersistentDisk is deprecated and the in-tree photonPersistentDisk type is no longer supported."
                          properties:
                            fsType:
                              description: >-
                                fsType is the filesystem type to mount. Must be a filesystem type supported by
                                the host operating system. Ex. "ext4", "xfs", "ntfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            pdID:
                              description: pdID is the ID that identifies Photon Controller persistent disk
                              type: string
                          required:
                          - pdID
                          type: object
                        portworxVolume:
                          description: "portworxVolume represents a portworx volume attached and mounted on kubelets host machine. Deprecated: PortworxVolume is deprecated. All operations for the in-tree portworxVolume type are redirected to the pxd.portworx.com CSI driver when the CSIMigrationPortworx feature-gate is on."
                          properties:
                            fsType:
                              description: >-
                                fSType represents the filesystem type to mount Must be a filesystem type
                                supported by the host operating system. Ex. "ext4", "xfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            readOnly:
                              description: >-
                                readOnly defaults to false (read/write). ReadOnly here will force the ReadOnly
                                setting in VolumeMounts.
                              type: boolean
                            volumeID:
                              description: volumeID uniquely identifies a Portworx volume
                              type: string
                          required:
                          - volumeID
                          type: object
                        projected:
                          description: projected items for all in one resources secrets, configmaps, and downward API
                          properties:
                            defaultMode:
                              description: >-
                                defaultMode are the mode bits used to set permissions on created files by
                                default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and
                                511. YAML accepts both octal and decimal values, JSON requires decimal values
                                for mode bits. Directories within the path are not affected by this setting. This
                                might be in conflict with other options that affect the file mode, like fsGroup,
                                and the result can be other mode bits set.
                              format: int32
                              type: integer
                            sources:
                              description: >-
                                sources is the list of volume projections. Each entry in this list handles one
                                source.
                              items:
                                description: >-
                                  Projection that may be projected along with other supported volume types.
                                  Exactly one of these fields must be set.
                                properties:
                                  clusterTrustBundle:
                                    description: |-
                                      ClusterTrustBundle allows a pod to access the `.spec.trustBundle` field of ClusterTrustBundle objects in an auto-updating file.

                                      Alpha, gated by the ClusterTrustBundleProjection feature gate.

                                      ClusterTrustBundle objects can either be selected by name, or by the combination of signer name and a label selector.

                                      Kubelet performs aggressive normalization of the PEM contents written into the pod filesystem.  Esoteric PEM features such as inter-block comments and block headers are stripped.  Certificates are deduplicated. The ordering of certificates within the file is arbitrary, and Kubelet may change the order over time.
                                    properties:
                                      labelSelector:
                                        description: >-
                                          Select all ClusterTrustBundles that match this label selector.  Only has effect
                                          if signerName is set.  Mutually-exclusive with name.  If unset, interpreted as
                                          "match nothing".  If set but empty, interpreted as "match everything".
                                        properties:
                                          matchExpressions:
                                            description: >-
                                              matchExpressions is a list of label selector requirements. The requirements are
                                              ANDed.
                                            items:
                                              description: >-
                                                A label selector requirement is a selector that contains values, a key, and an
                                                operator that relates the key and values.
                                              properties:
                                                key:
                                                  description: key is the label key that the selector applies to.
                                                  type: string
                                                operator:
                                                  description: >-
                                                    operator represents a key's relationship to a set of values. Valid operators
                                                    are In, NotIn, Exists and DoesNotExist.
                                                  type: string
                                                values:
                                                  description: >-
                                                    values is an array of string values. If the operator is In or NotIn, the values
                                                    array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                    array must be empty. This array is replaced during a strategic merge patch.
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            description: >-
                                              matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                              matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                              "key", the operator is "In", and the values array contains only "value". The
                                              requirements are ANDed.
                                            type: object
                                        type: object
                                      name:
                                        description: >-
                                          Select a single ClusterTrustBundle by object name.  Mutually-exclusive with
                                          signerName and labelSelector.
                                        type: string
                                      optional:
                                        description: >-
                                          If true, don't block pod startup if the referenced ClusterTrustBundle(s) aren't
                                          available.  If using name, then the named ClusterTrustBundle is allowed not to
                                          exist.  If using signerName, then the combination of signerName and labelSelector
                                          is allowed to match zero ClusterTrustBundles.
                                        type: boolean
                                      path:
                                        description: Relative path from the volume root to write the bundle.
                                        type: string
                                      signerName:
                                        description: >-
                                          Select all ClusterTrustBundles that match this signer name. Mutually-exclusive
                                          with name.  The contents of all selected ClusterTrustBundles will be unified and
                                          deduplicated.
                                        type: string
                                    required:
                                    - path
                                    type: object
                                  configMap:
                                    description: configMap information about the configMap data to project
                                    properties:
                                      items:
                                        description: >-
                                          items if unspecified, each key-value pair in the Data field of the referenced
                                          ConfigMap will be projected into the volume as a file whose name is the key and
                                          content is the value. If specified, the listed keys will be projected into the
                                          specified paths, and unlisted keys will not be present. If a key is specified which
                                          is not present in the ConfigMap, the volume setup will error unless it is marked
                                          optional. Paths must be relative and may not contain the '..' path or start with
                                          '..'.
                                        items:
                                          description: Maps a string key to a path within a volume.
                                          properties:
                                            key:
                                              description: key is the key to project.
                                              type: string
                                            mode:
                                              description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                              format: int32
                                              type: integer
                                            path:
                                              description: >-
                                                path is the relative path of the file to map the key to. May not be an absolute
                                                path. May not contain the path element '..'. May not start with the string '..'.
                                              type: string
                                          required:
                                          - key
                                          - path
                                          type: object
                                        type: array
                                      name:
                                        description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                        type: string
                                      optional:
                                        description: optional specify whether the ConfigMap or its keys must be defined
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  downwardAPI:
                                    description: downwardAPI information about the downwardAPI data to project
                                    properties:
                                      items:
                                        description: Items is a list of DownwardAPIVolume file
                                        items:
                                          description: >-
                                            DownwardAPIVolumeFile represents information to create the file containing the
                                            pod field
                                          properties:
                                            fieldRef:
                                              description: "Required: Selects a field of the pod: only annotations, labels, name, namespace and uid are supported."
                                              properties:
                                                apiVersion:
                                                  description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                                  type: string
                                                fieldPath:
                                                  description: Path of the field to select in the specified API version.
                                                  type: string
                                              required:
                                              - fieldPath
                                              type: object
                                            mode:
                                              description: "Optional: mode bits used to set permissions on this file, must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                              format: int32
                                              type: integer
                                            path:
                                              description: "Required: Path is  the relative path name of the file to be created. Must not be absolute or contain the '..' path. Must be utf-8 encoded. The first item of the relative path must not start with '..'"
                                              type: string
                                            resourceFieldRef:
                                              description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, requests.cpu and requests.memory) are currently supported."
                                              properties:
                                                containerName:
                                                  description: "Container name: required for volumes, optional for env vars"
                                                  type: string
                                                divisor:
                                                  description: Specifies the output format of the exposed resources, defaults to "1"
                                                  nullable: true
                                                  x-kubernetes-int-or-string: true
                                                resource:
                                                  description: "Required: resource to select"
                                                  type: string
                                              required:
                                              - resource
                                              type: object
                                          required:
                                          - path
                                          type: object
                                        type: array
                                    type: object
                                  secret:
                                    description: secret information about the secret data to project
                                    properties:
                                      items:
                                        description: >-
                                          items if unspecified, each key-value pair in the Data field of the referenced
                                          Secret will be projected into the volume as a file whose name is the key and
                                          content is the value. If specified, the listed keys will be projected into the
                                          specified paths, and unlisted keys will not be present. If a key is specified which is
                                          not present in the Secret, the volume setup will error unless it is marked
                                          optional. Paths must be relative and may not contain the '..' path or start with '..'.
                                        items:
                                          description: Maps a string key to a path within a volume.
                                          properties:
                                            key:
                                              description: key is the key to project.
                                              type: string
                                            mode:
                                              description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                              format: int32
                                              type: integer
                                            path:
                                              description: >-
                                                path is the relative path of the file to map the key to. May not be an absolute
                                                path. May not contain the path element '..'. May not start with the string '..'.
                                              type: string
                                          required:
                                          - key
                                          - path
                                          type: object
                                        type: array
                                      name:
                                        description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                        type: string
                                      optional:
                                        description: optional field specify whether the Secret or its key must be defined
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  serviceAccountToken:
                                    description: serviceAccountToken is information about the serviceAccountToken data to project
                                    properties:
                                      audience:
                                        description: >-
                                          audience is the intended audience of the token. A recipient of a token must
                                          identify itself with an identifier specified in the audience of the token, and
                                          otherwise should reject the token. The audience defaults to the identifier of the
                                          apiserver.
                                        type: string
                                      expirationSeconds:
                                        description: >-
                                          expirationSeconds is the requested duration of validity of the service account
                                          token. As the token approaches expiration, the kubelet volume plugin will
                                          proactively rotate the service account token. The kubelet will start trying to rotate
                                          the token if the token is older than 80 percent of its time to live or if the token
                                          is older than 24 hours.Defaults to 1 hour and must be at least 10 minutes.
                                        format: int64
                                        type: integer
                                      path:
                                        description: >-
                                          path is the path relative to the mount point of the file to project the token
                                          into.
                                        type: string
                                    required:
                                    - path
                                    type: object
                                type: object
                              type: array
                          type: object
                        quobyte:
                          description: "quobyte represents a Quobyte mount on the host that shares a pod's lifetime. Deprecated: Quobyte is deprecated and the in-tree quobyte type is no longer supported."
                          properties:
                            group:
                              description: group to map volume access to Default is no group
                              type: string
                            readOnly:
                              description: >-
                                readOnly here will force the Quobyte volume to be mounted with read-only
                                permissions. Defaults to false.
                              type: boolean
                            registry:
                              description: >-
                                registry represents a single or multiple Quobyte Registry services specified as
                                a string as host:port pair (multiple entries are separated with commas) which
                                acts as the central registry for volumes
                              type: string
                            tenant:
                              description: >-
                                tenant owning the given Quobyte volume in the Backend Used with dynamically
                                provisioned Quobyte volumes, value is set by the plugin
                              type: string
                            user:
                              description: user to map volume access to Defaults to serivceaccount user
                              type: string
                            volume:
                              description: volume is a string that references an already created Quobyte volume by name.
                              type: string
                          required:
                          - registry
                          - volume
                          type: object
                        rbd:
                          description: "rbd represents a Rados Block Device mount on the host that shares a pod's lifetime. Deprecated: RBD is deprecated and the in-tree rbd type is no longer supported. More info: https://examples.k8s.io/volumes/rbd/README.md"
                          properties:
                            fsType:
                              description: "fsType is the filesystem type of the volume that you want to mount. Tip: Ensure that the filesystem type is supported by the host operating system. Examples: \"ext4\", \"xfs\", \"ntfs\". Implicitly inferred to be \"ext4\" if unspecified. More info: https://kubernetes.io/docs/concepts/storage/volumes#rbd"
                              type: string
                            image:
                              description: "image is the rados image name. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              type: string
                            keyring:
                              description: "keyring is the path to key ring for RBDUser. Default is /etc/ceph/keyring. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              type: string
                            monitors:
                              description: "monitors is a collection of Ceph monitors. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              items:
                                type: string
                              type: array
                            pool:
                              description: "pool is the rados pool name. Default is rbd. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              type: string
                            readOnly:
                              description: "readOnly here will force the ReadOnly setting in VolumeMounts. Defaults to false. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              type: boolean
                            secretRef:
                              description: "secretRef is name of the authentication secret for RBDUser. If provided overrides keyring. Default is nil. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            user:
                              description: "user is the rados user name. Default is admin. More info: https://examples.k8s.io/volumes/rbd/README.md#how-to-use-it"
                              type: string
                          required:
                          - image
                          - monitors
                          type: object
                        scaleIO:
                          description: "scaleIO represents a ScaleIO persistent volume attached and mounted on Kubernetes nodes. Deprecated: ScaleIO is deprecated and the in-tree scaleIO type is no longer supported."
                          properties:
                            fsType:
                              description: >-
                                fsType is the filesystem type to mount. Must be a filesystem type supported by
                                the host operating system. Ex. "ext4", "xfs", "ntfs". Default is "xfs".
                              type: string
                            gateway:
                              description: gateway is the host address of the ScaleIO API Gateway.
                              type: string
                            protectionDomain:
                              description: >-
                                protectionDomain is the name of the ScaleIO Protection Domain for the
                                configured storage.
                              type: string
                            readOnly:
                              description: >-
                                readOnly Defaults to false (read/write). ReadOnly here will force the ReadOnly
                                setting in VolumeMounts.
                              type: boolean
                            secretRef:
                              description: >-
                                secretRef references to the secret for ScaleIO user and other sensitive
                                information. If this is not provided, Login operation will fail.
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            sslEnabled:
                              description: sslEnabled Flag enable/disable SSL communication with Gateway, default false
                              type: boolean
                            storageMode:
                              description: >-
                                storageMode indicates whether the storage for a volume should be
                                ThickProvisioned or ThinProvisioned. Default is ThinProvisioned.
                              type: string
                            storagePool:
                              description: storagePool is the ScaleIO Storage Pool associated with the protection domain.
                              type: string
                            system:
                              description: system is the name of the storage system as configured in ScaleIO.
                              type: string
                            volumeName:
                              description: >-
                                volumeName is the name of a volume already created in the ScaleIO system that
                                is associated with this volume source.
                              type: string
                          required:
                          - gateway
                          - secretRef
                          - system
                          type: object
                        secret:
                          description: "secret represents a secret that should populate this volume. More info: https://kubernetes.io/docs/concepts/storage/volumes#secret"
                          properties:
                            defaultMode:
                              description: "defaultMode is Optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                              format: int32
                              type: integer
                            items:
                              description: >-
                                items If unspecified, each key-value pair in the Data field of the referenced
                                Secret will be projected into the volume as a file whose name is the key and
                                content is the value. If specified, the listed keys will be projected into the
                                specified paths, and unlisted keys will not be present. If a key is specified which is
                                not present in the Secret, the volume setup will error unless it is marked
                                optional. Paths must be relative and may not contain the '..' path or start with '..'.
                              items:
                                description: Maps a string key to a path within a volume.
                                properties:
                                  key:
                                    description: key is the key to project.
                                    type: string
                                  mode:
                                    description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                    format: int32
                                    type: integer
                                  path:
                                    description: >-
                                      path is the relative path of the file to map the key to. May not be an absolute
                                      path. May not contain the path element '..'. May not start with the string '..'.
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            optional:
                              description: optional field specify whether the Secret or its keys must be defined
                              type: boolean
                            secretName:
                              description: "secretName is the name of the secret in the pod's namespace to use. More info: https://kubernetes.io/docs/concepts/storage/volumes#secret"
                              type: string
                          type: object
                        storageos:
                          description: "storageOS represents a StorageOS volume attached and mounted on Kubernetes nodes. Deprecated: StorageOS is deprecated and the in-tree storageos type is no longer supported."
                          properties:
                            fsType:
                              description: >-
                                fsType is the filesystem type to mount. Must be a filesystem type supported by
                                the host operating system. Ex. "ext4", "xfs", "ntfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            readOnly:
                              description: >-
                                readOnly defaults to false (read/write). ReadOnly here will force the ReadOnly
                                setting in VolumeMounts.
                              type: boolean
                            secretRef:
                              description: >-
                                secretRef specifies the secret to use for obtaining the StorageOS API
                                credentials.  If not specified, default values will be attempted.
                              properties:
                                name:
                                  description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                  type: string
                              required:
                              - name
                              type: object
                            volumeName:
                              description: >-
                                volumeName is the human-readable name of the StorageOS volume.  Volume names
                                are only unique within a namespace.
                              type: string
                            volumeNamespace:
                              description: >-
                                volumeNamespace specifies the scope of the volume within StorageOS.  If no
                                namespace is specified then the Pod's namespace will be used.  This allows the
                                Kubernetes name scoping to be mirrored within StorageOS for tighter integration. Set
                                VolumeName to any name to override the default behaviour. Set to "default" if you
                                are not using namespaces within StorageOS. Namespaces that do not pre-exist within
                                StorageOS will be created.
                              type: string
                          type: object
                        vsphereVolume:
                          description: "vsphereVolume represents a vSphere volume attached and mounted on kubelets host machine. Deprecated: VsphereVolume is deprecated. All operations for the in-tree vsphereVolume type are redirected to the csi.vsphere.vmware.com CSI driver."
                          properties:
                            fsType:
                              description: >-
                                fsType is filesystem type to mount. Must be a filesystem type supported by the
                                host operating system. Ex. "ext4", "xfs", "ntfs". Implicitly inferred to be
                                "ext4" if unspecified.
                              type: string
                            storagePolicyID:
                              description: >-
                                storagePolicyID is the storage Policy Based Management (SPBM) profile ID
                                associated with the StoragePolicyName.
                              type: string
                            storagePolicyName:
                              description: storagePolicyName is the storage Policy Based Management (SPBM) profile name.
                              type: string
                            volumePath:
                              description: volumePath is the path that identifies vSphere volume vmdk
                              type: string
                          required:
                          - volumePath
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                type: object
            required:
            - graph
            type: object
            x-kubernetes-validations:
            - fieldPath: .autoscaling.initialWorkers
              message: initialWorkers times the machine type's vCPUs may be at most 1024
              rule: "self.autoscaling.initialWorkers * (self.workers.machineType.matches('^(custom|(c2|c3|e2|f1|g1|n1|n2|n2d|n4|t2a|t2d)-[a-z]+)-[0-9]{1,3}(-|$)') ? int(self.workers.machineType.find('-[0-9]+').substring(1)) : 1) <= 1024"
            - fieldPath: .mode
              message: cannot change; delete the job and apply it again, or use another name
              reason: FieldValueForbidden
              rule: self.mode == oldSelf.mode
            - fieldPath: .storage
              message: >-
                a streaming job's state cannot move; to start with no state elsewhere, delete
                the job and apply it again
              reason: FieldValueForbidden
              rule: "oldSelf.mode != 'Streaming' || (has(self.storage) ? self.storage.url : '') == (has(oldSelf.storage) ? oldSelf.storage.url : '')"
            - fieldPath: .restoreFrom
              message: "only a job with mode: Streaming has state to restore"
              reason: FieldValueForbidden
              rule: "!has(self.restoreFrom) || self.mode == 'Streaming'"
          status:
            default:
              observedGeneration: -1
            description: How the job is doing.
            nullable: true
            properties:
              backlog:
                description: What a streaming job's sources have left to read.
                nullable: true
                properties:
                  bytes:
                    description: In files.
                    format: int64
                    type: integer
                  records:
                    description: In Kafka.
                    format: int64
                    type: integer
                required:
                - bytes
                - records
                type: object
              checkpoints:
                description: How many checkpoints this run has committed.
                format: int64
                nullable: true
                type: integer
              completionTime:
                description: When this run succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: >-
                  Ready, Reconciling and Stalled, as kstatus reads them; Complete and Failed, to
                  wait on.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              crashes:
                description: Crashes of the pods' containers, such as out-of-memory kills.
                nullable: true
                properties:
                  atCheckpoint:
                    description: How many checkpoints had been committed at the last crash.
                    format: int64
                    type: integer
                  inARow:
                    description: >-
                      How many were seen with no checkpoint between them. At 4, a Batch job fails and
                      a Streaming job stalls.
                    format: int64
                    type: integer
                  worstPod:
                    description: The most that any one of the current pods has had.
                    format: int64
                    type: integer
                required:
                - atCheckpoint
                - inARow
                - worstPod
                type: object
              failedStep:
                description: The step that failed the job, or that is being retried.
                nullable: true
                properties:
                  count:
                    description: How many times in a row it failed.
                    format: int64
                    type: integer
                  message:
                    description: What went wrong.
                    type: string
                  name:
                    description: The step's name in the pipeline.
                    type: string
                required:
                - count
                - message
                - name
                type: object
              graphImage:
                description: >-
                  A program's image by its digest, as worker 0 first got it from a registry. The
                  run's later pods use it.
                nullable: true
                type: string
              late:
                description: Records that came after their window's allowed lateness, if any did.
                nullable: true
                properties:
                  records:
                    description: How many.
                    format: int64
                    type: integer
                  url:
                    description: Where they are kept, in a folder for each step, as the workers see it.
                    type: string
                required:
                - records
                - url
                type: object
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes, or -1 until the operator
                  has seen the job.
                format: int64
                type: integer
              phase:
                description: >-
                  Pending until a worker runs, Starting until the workers have joined, then
                  Running, and Succeeded or Failed.
                enum:
                - Pending
                - Starting
                - Running
                - Succeeded
                - Failed
                - null
                nullable: true
                type: string
              podSet:
                description: >-
                  The number of the current set of worker pods, from 1. It goes on counting
                  across runs.
                format: int32
                nullable: true
                type: integer
              podSetHash:
                description: A digest of the settings that the current pods were made for.
                nullable: true
                type: string
              records:
                description: >-
                  Records of this run, for Beam YAML only. Counts refresh with each transition,
                  and otherwise once a minute.
                nullable: true
                properties:
                  errors:
                    description: Sent to an error_handling output.
                    format: int64
                    type: integer
                  read:
                    description: Read by sources.
                    format: int64
                    type: integer
                  written:
                    description: Written by sinks.
                    format: int64
                    type: integer
                required:
                - errors
                - read
                - written
                type: object
              refreshTime:
                description: When the counts, the backlog or the watermark last changed here.
                format: date-time
                nullable: true
                type: string
              restarts:
                description: How many times the workers went back to a checkpoint, or to the start.
                format: int64
                nullable: true
                type: integer
              run:
                description: >-
                  The number of this run, from 1. Each run starts with no state, unless
                  restoreFrom gives it some.
                format: int32
                nullable: true
                type: integer
              runHash:
                description: A digest of the graph and storage that this run was started for.
                nullable: true
                type: string
              runnerImage:
                description: >-
                  The runner's image. It is fixed for the run, so that upgrading the operator
                  restarts nothing.
                nullable: true
                type: string
              startTime:
                description: When this run was started.
                format: date-time
                nullable: true
                type: string
              storage:
                description: Where this run keeps its state.
                nullable: true
                properties:
                  claimName:
                    description: The job's own PersistentVolumeClaim, where no store is named.
                    nullable: true
                    type: string
                  message:
                    description: What follows from having a claim.
                    nullable: true
                    type: string
                  stateId:
                    description: >-
                      The name of a streaming job's state in restoreFrom, which is also the end of
                      url.
                    maxLength: 47
                    nullable: true
                    type: string
                  url:
                    description: The run's own prefix, as the workers see it.
                    type: string
                required:
                - url
                type: object
              watermark:
                description: The event time up to which a streaming job's slowest source has been read.
                format: date-time
                nullable: true
                type: string
              workers:
                description: The worker pods.
                nullable: true
                properties:
                  current:
                    description: How many are running.
                    format: int32
                    type: integer
                  desired:
                    description: "How many there should be: none once the job has finished."
                    format: int32
                    type: integer
                required:
                - current
                - desired
                type: object
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: PipelineJob
        type: object
        x-kubernetes-validations:
        - message: metadata.name may have at most 63 characters, because it labels the job's pods
          rule: self.metadata.name.size() <= 63
        - fieldPath: .spec.graph
          messageExpression: "'a new graph cannot keep the state of a streaming job. To start it with no state, also set spec.restoreFrom to {emptyInsteadOf: ' + oldSelf.status.storage.stateId + '}'"
          reason: FieldValueForbidden
          rule: >-
            self.spec.graph == oldSelf.spec.graph || !has(oldSelf.status.storage) ||
            !has(oldSelf.status.storage.stateId) || !has(oldSelf.status.checkpoints) ||
            oldSelf.status.checkpoints == 0 || oldSelf.status.phase == 'Succeeded' ||
            has(self.spec.restoreFrom) && has(self.spec.restoreFrom.emptyInsteadOf) &&
            self.spec.restoreFrom.emptyInsteadOf == oldSelf.status.storage.stateId
    served: true
    storage: true
    subresources:
      status: {}
