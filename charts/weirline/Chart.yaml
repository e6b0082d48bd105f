apiVersion: v2
name: weirline
description: Runs Apache Beam pipelines on Kubernetes, as PipelineJob resources
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [beam, dataflow, operator]
annotations:
  artifacthub.io/license: Apache-2.0
