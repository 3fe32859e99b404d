{{- /* The reader role's name is cluster-wide, so a cluster has one release, and no name needs the release's. */}}

{{- /* Not empty if `manifests` made the namespace, roles and policy, and the chart is to leave them alone. */}}
{{- define "gpu-top.besideManifests" }}
{{- with lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "gpu-top-reader" }}
{{- if not (or $.Values.replaceManifests (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .)) }}true{{ end }}
{{- end }}
{{- end }}

{{- /* The values of the enabled CronJobs, by command, as JSON. With --reuse-values, a command may have no values. */}}
{{- define "gpu-top.scheduled" }}
{{- $enabled := dict }}
{{- range $command, $values := pick .Values "report" "audit" "waste" }}
{{- if $values.enabled }}{{ $_ := set $enabled $command $values }}{{ end }}
{{- end }}
{{- toJson $enabled }}
{{- end }}

{{- /* Not empty if the policy is to be installed. */}}
{{- define "gpu-top.policy" }}
{{- if ne (toString .Values.policy) "false" }}true{{ end }}
{{- end }}

{{- /* Under the policy even the default is recorded, since a client may have another. */}}
{{- define "gpu-top.stockImage" }}
{{- if .Values.probe.stockImage }}{{ .Values.probe.stockImage }}
{{- else if and (include "gpu-top.policy" .) (not .Values.probe.image) }}docker.io/library/python:3.12-slim
{{- end }}
{{- end }}

{{- /* Takes a list of subjects. */}}
{{- define "gpu-top.subjects" }}
{{- $all := list }}
{{- range . }}
{{- $group := eq .kind "ServiceAccount" | ternary dict (dict "apiGroup" "rbac.authorization.k8s.io") }}
{{- $all = merge dict . $group | append $all }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- /* The rest take a dict of `root` and `command`: report, audit, waste or serve. */}}

{{- define "gpu-top.labels" -}}
app.kubernetes.io/name: gpu-top
app.kubernetes.io/component: {{ .command }}
{{- end }}

{{- define "gpu-top.metadata" -}}
name: gpu-top-{{ .command }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "gpu-top.labels" . | nindent 2 }}
{{- end }}

{{- /* Binds the command's account to the `role` of that `kind`; a Role also needs its `namespace`. */}}
{{- define "gpu-top.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: gpu-top-{{ .command }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gpu-top.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role }}
subjects:
  - kind: ServiceAccount
    name: gpu-top-{{ .command }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "gpu-top.reader" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpu-top.metadata" . | nindent 2 }}
---
{{ include "gpu-top.binding" (merge (dict "kind" "ClusterRole" "role" "gpu-top-reader") .) }}
{{- end }}

{{- /* A pod's spec, up to its containers. The image sets the user, so that OpenShift can choose another. */}}
{{- define "gpu-top.pod" }}
{{- $client := .root.Values.client -}}
serviceAccountName: gpu-top-{{ .command }}
{{- /* A Service named gpu-top would set variables that look like the client's own. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with $client.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $client.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $client.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
volumes:
  - name: tmp
    emptyDir:
      sizeLimit: 64Mi
  {{- if .hasPrices }}
  - name: gpu-top-prices
    configMap:
      name: gpu-top-prices
  {{- end }}
  {{- range $client.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- /* A container, up to its arguments and variables. */}}
{{- define "gpu-top.container" }}
{{- $client := .root.Values.client -}}
name: {{ .command }}
image: {{ quote $client.image }}
{{- with $client.imagePullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- with $client.resources }}
resources: {{ toJson . }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: tmp
    mountPath: /tmp
  {{- if .hasPrices }}
  - name: gpu-top-prices
    mountPath: /etc/gpu-top-prices
  {{- end }}
  {{- range $client.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
