apiVersion: v2
name: svcops
description: Ensure a Kubernetes Service, wait for it, and get an address or the reason why not.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
