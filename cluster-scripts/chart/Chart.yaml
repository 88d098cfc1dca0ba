apiVersion: v2
name: quorlock
description: A small Raft cluster for fair, fenced distributed locks
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
