apiVersion: v2
name: berth
description: A Kubernetes scheduler that preempts across nodes, explains itself and takes Python plugins
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
