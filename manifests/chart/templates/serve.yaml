{{- $serve := .Values.serve }}
{{- $this := dict "root" . "command" "serve" }}
{{- if $serve.enabled }}
{{ include "gpu-top.reader" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
spec:
  {{- /* A second pod would double every sum. */}}
  replicas: 1
  selector:
    matchLabels:
      {{- include "gpu-top.labels" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpu-top.labels" $this | nindent 8 }}
    spec:
      {{- include "gpu-top.pod" $this | nindent 6 }}
      containers:
        - {{ include "gpu-top.container" $this | indent 10 | trim }}
          args:
            - serve
            - --address=0.0.0.0
            - --port={{ int $serve.port }}
            {{- range $serve.args }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.client.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ int $serve.port }}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "gpu-top.labels" $this | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int $serve.port }}
      targetPort: metrics
---
{{- /* The metrics name VMs and their addresses, and have no authentication. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpu-top.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpu-top.labels" $this | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would let everyone in. */}}
  {{- with $serve.allowFrom }}
  ingress:
    - from: {{ toJson . }}
      ports:
        - port: {{ int $serve.port }}
  {{- end }}
{{- if $serve.serviceMonitor.enabled }}
{{- $metadata := include "gpu-top.metadata" $this | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite $metadata (dict "labels" ($serve.serviceMonitor.labels | default dict)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpu-top.labels" $this | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $serve.serviceMonitor.interval }}
      {{- /* The series' own namespace and instance name a VM. */}}
      honorLabels: true
{{- end }}
{{- end }}
