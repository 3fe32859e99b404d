# No image is published, so none has a default. The project's Dockerfile builds both.

# Where `kubectl gpu-top manifests` was applied, the chart uses that namespace, roles and policy, and leaves them alone.
# true, with Helm's --take-ownership, replaces them by the chart's own, which `helm uninstall` then deletes.
replaceManifests: false

# Probes run on GPU nodes. They tolerate every taint and request nothing.
probe:
  # The chart creates it, and allows privileged pods there. It can't be the release's, default or kube-*.
  namespace: gpu-top
  # The policy admits only this image or stock image, driver root and runtime class. Scheduled runs use them too.
  # The namespace records the image or stock image, runtime class and pull secrets, as everyone's defaults.
  image: ""
  driverRoot: ""
  runtimeClass: ""
  # In place of image: any with Python 3.10+ and glibc, such as your mirror's python:3.12-slim.
  stockImage: ""
  # Names of Secrets in the probe namespace.
  imagePullSecrets: []
  # The rest is for scheduled runs; people pass the flags of the same names.
  imagePullPolicy: ""
  kubeletRoot: ""
  serviceAccount: ""

# The admission policy. false is for Kubernetes before 1.30, and makes operators root on every node.
policy: true

# Who may launch probes, and who may only read the API. A kind is User, Group, or ServiceAccount with a namespace.
operators:
  - kind: Group
    name: gpu-top:operators
viewers:
  - kind: Group
    name: gpu-top:viewers
# Who may read inference servers' metrics, and with that reach every port of every pod.
# For scheduled runs, add the ServiceAccount gpu-top-report or gpu-top-waste of the release's namespace.
serverReaders: []

# The pods of report, audit, waste and serve, in the release's namespace.
client:
  # Built with --target cli.
  image: ""
  imagePullPolicy: ""
  # Names of Secrets in the release's namespace.
  imagePullSecrets: []
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 1Gi
  tolerations: []
  nodeSelector: {}
  # As in a pod: for a proxy or a private CA.
  env: []
  volumes: []
  volumeMounts: []

# These three are for every scheduled run. Its alerts name the cluster thus.
clusterName: ""
# The label that names a workload's owner. Without it, the namespace does.
ownerLabel: ""
prices:
  # The text of a price file, as from --set-file prices.file=prices.csv.
  file: ""
  # The price per card and hour, of the models that the file lacks.
  hourlyRate: ""

# The Job's log has the whole report, and a ConfigMap remembers since when each item has been in it.
report:
  enabled: false
  schedule: "22 * * * *"
  # Empty is the controller manager's zone.
  timeZone: ""
  suspend: false
  # A Secret in the release's namespace, which holds the URL. Only report can do without.
  webhookSecret:
    name: ""
    key: url
  # How long to sample. Under the policy, at most 86400.
  # 0 leaves --duration out: report and waste then take a minute, and watch on where a job seems stalled.
  durationSeconds: 0
  # How much longer than that a run may take.
  timeoutSeconds: 900
  # Whether the Job fails when some nodes or lists could not be read (exit status 3).
  failOnPartial: false
  # More flags, such as --only=stalled,fault.
  args: []

# audit and waste have the same keys as report, and each alerts on a part of what it does.
audit:
  enabled: false
  schedule: "7 * * * *"
  timeZone: ""
  suspend: false
  webhookSecret:
    name: ""
    key: url
  durationSeconds: 0
  timeoutSeconds: 900
  failOnPartial: false
  args: []

waste:
  enabled: false
  schedule: "37 */6 * * *"
  timeZone: ""
  suspend: false
  webhookSecret:
    name: ""
    key: url
  durationSeconds: 600
  timeoutSeconds: 900
  failOnPartial: false
  args: []

serve:
  enabled: false
  port: 9100
  # More flags, such as --interval=1m, or --address=:: where pods have only IPv6.
  args: []
  # Who may read the metrics, as the peers of a NetworkPolicy: this release's namespace, and monitoring.
  allowFrom:
    - podSelector: {}
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # Needs the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    # What your Prometheus selects ServiceMonitors by.
    labels: {}
