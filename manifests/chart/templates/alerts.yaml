{{- $probe := .Values.probe }}
{{- $settings := dict
  "GPU_TOP_PROBE_NAMESPACE" $probe.namespace
  "GPU_TOP_IMAGE" $probe.image
  "GPU_TOP_STOCK_IMAGE" $probe.stockImage
  "GPU_TOP_IMAGE_PULL_POLICY" $probe.imagePullPolicy
  "GPU_TOP_IMAGE_PULL_SECRET" (join " " $probe.imagePullSecrets)
  "GPU_TOP_DRIVER_ROOT" $probe.driverRoot
  "GPU_TOP_KUBELET_ROOT" $probe.kubeletRoot
  "GPU_TOP_RUNTIME_CLASS" $probe.runtimeClass
  "GPU_TOP_SERVICE_ACCOUNT" $probe.serviceAccount
}}
{{- $scheduled := include "gpu-top.scheduled" . | fromJson }}
{{- $prices := .Values.prices | default dict }}
{{- if and $scheduled $prices.file }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-top.metadata" (dict "root" . "command" "prices") | nindent 2 }}
data:
  prices: {{ toJson $prices.file }}
{{- end }}
{{- range $command, $alerts := $scheduled }}
{{- $this := dict "root" $ "command" $command "hasPrices" $prices.file }}
---
{{ include "gpu-top.reader" $this }}
---
{{ include "gpu-top.binding" (merge (dict "kind" "Role" "role" "gpu-top-prober" "namespace" $probe.namespace) $this) }}
---
{{- /* What was seen and posted. Since it has no data here, an upgrade keeps what the runs wrote. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpu-top-{{ $command }}]
    verbs: [get, patch]
---
{{ include "gpu-top.binding" (merge (dict "kind" "Role" "role" (print "gpu-top-" $command) "namespace" $.Release.Namespace) $this) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
spec:
  schedule: {{ quote $alerts.schedule }}
  {{- with $alerts.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  suspend: {{ $alerts.suspend | default false }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  jobTemplate:
    metadata:
      labels:
        {{- include "gpu-top.labels" $this | nindent 8 }}
    spec:
      {{- /* A retry would probe every node again, and the next run repeats an alert that was not delivered. */}}
      backoffLimit: 0
      {{- /* Without --duration, all but audit may take three minutes, to look again at a job that seems stalled. */}}
      {{- $window := $alerts.durationSeconds | default (eq $command "audit" | ternary 0 180) }}
      activeDeadlineSeconds: {{ add $window $alerts.timeoutSeconds }}
      template:
        metadata:
          labels:
            {{- include "gpu-top.labels" $this | nindent 12 }}
            {{- /* A mesh's sidecar would keep the Job from ending. */}}
            sidecar.istio.io/inject: "false"
          annotations:
            linkerd.io/inject: disabled
        spec:
          restartPolicy: Never
          {{- include "gpu-top.pod" $this | nindent 10 }}
          containers:
            - {{ include "gpu-top.container" $this | indent 14 | trim }}
              {{- if not $alerts.failOnPartial }}
              {{- /* A podFailurePolicy can't call a status a success, and a shell would not pass SIGTERM on. */}}
              command:
                - python3
                - -c
                - |
                  import signal, subprocess, sys
                  client = subprocess.Popen([sys.executable, "-m", "kubectl_gpu_top", *sys.argv[1:]])
                  signal.signal(signal.SIGTERM, lambda *_: client.terminate())
                  status = client.wait()
                  sys.exit(0 if status == 3 else 128 - status if status < 0 else status)
              {{- end }}
              args:
                - {{ $command }}
                - --state-configmap={{ $.Release.Namespace }}/gpu-top-{{ $command }}
                {{- if eq $command "report" }}
                - --top=0
                {{- end }}
                {{- with $.Values.clusterName }}
                - {{ print "--cluster-name=" . | quote }}
                {{- end }}
                {{- with $.Values.ownerLabel }}
                - --owner-label={{ . }}
                {{- end }}
                {{- if $prices.file }}
                - --prices=/etc/gpu-top-prices/prices
                {{- end }}
                {{- with dig "hourlyRate" "" $prices | toString }}
                - --hourly-rate={{ . }}
                {{- end }}
                {{- with $alerts.durationSeconds }}
                - --duration={{ int . }}s
                {{- end }}
                {{- range $alerts.args }}
                - {{ quote . }}
                {{- end }}
              env:
                {{- if $alerts.webhookSecret.name }}
                - name: GPU_TOP_WEBHOOK
                  valueFrom:
                    secretKeyRef: {{ toJson $alerts.webhookSecret }}
                {{- end }}
                {{- range $name, $value := $settings }}
                {{- if $value }}
                - name: {{ $name }}
                  value: {{ quote $value }}
                {{- end }}
                {{- end }}
                {{- range $.Values.client.env }}
                - {{ toJson . }}
                {{- end }}
{{- end }}
