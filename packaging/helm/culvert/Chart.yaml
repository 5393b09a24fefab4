apiVersion: v2
name: culvert
description: One address in front of an Apache Kafka or Pulsar cluster
type: application
version: 0.1.0
appVersion: dev
# The image has no shell, so the pause before a drain needs the sleep action.
kubeVersion: ">=1.30.0-0"
