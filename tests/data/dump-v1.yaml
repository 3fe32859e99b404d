apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: "2026-01-01T00:00:00Z"
    labels:
      nvidia.com/gpu.product: Tesla-T4
    name: gpu-1
  status:
    allocatable:
      nvidia.com/gpu: "4"
    capacity:
      nvidia.com/gpu: "4"
    conditions:
    - lastHeartbeatTime: "2026-03-01T12:00:00Z"
      status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    name: cpu-1
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      note: secret
    creationTimestamp: "2026-02-01T00:00:00Z"
    name: train
    namespace: ml
    ownerReferences:
    - controller: true
      kind: ReplicaSet
      name: train-1
      uid: rs
    uid: train
  spec:
    containers:
    - name: main
      resources:
        limits:
          nvidia.com/gpu: "3"
    nodeName: gpu-1
  status:
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: null
    name: dns
    namespace: kube-system
  spec:
    nodeName: cpu-1
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: train-1
    namespace: ml
    uid: rs
kind: List
metadata:
  resourceVersion: ""
