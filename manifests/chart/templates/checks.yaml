{{- /* Refuses values that are well formed but can't work. It renders nothing. */}}
{{- if eq .Release.Namespace .Values.probe.namespace }}
{{- fail (printf "the release can't be in %s: the chart creates that namespace, and it is for probes only. Pass another --namespace, such as gpu-top-system." .Release.Namespace) }}
{{- end }}

{{- $namespace := .Values.probe.namespace }}
{{- if or (eq $namespace "default") (hasPrefix "kube-" $namespace) }}
{{- fail (printf "namespace %s is the cluster's, and the chart needs one for probes alone. Set probe.namespace to a new name." $namespace) }}
{{- end }}

{{- /* With --take-ownership, Helm would adopt any namespace, and delete it with the release. */}}
{{- with lookup "v1" "Namespace" "" $namespace }}
{{- if ne (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "gpu-top" }}
{{- fail (printf "namespace %s exists, and is not this tool's. Set probe.namespace to a new name." $namespace) }}
{{- end }}
{{- range (lookup "v1" "Pod" $namespace "").items }}
{{- if ne (dig "metadata" "labels" "app.kubernetes.io/name" "" .) "gpu-top" }}
{{- fail (printf "namespace %s holds pods that are not probes, such as %s. Move them out, or set probe.namespace to a new name." $namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.probe.image .Values.probe.stockImage }}
{{- fail "set probe.image or probe.stockImage, not both: only one can run." }}
{{- end }}

{{- if and (include "gpu-top.policy" .) (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "the admission policy needs Kubernetes 1.30, and this is %s. With helm template, pass --kube-version. To go without it, which makes operators root on every node, set policy=false." .Capabilities.KubeVersion.Version) }}
{{- end }}

{{- range list "audit" "waste" "serve" }}
{{- if and (get $.Values .).enabled (not $.Values.client.image) }}
{{- fail (printf "%s.enabled needs client.image. Build it with: docker build --target cli" .) }}
{{- end }}
{{- end }}

{{- range $command := list "audit" "waste" }}
{{- $alerts := get $.Values $command }}
{{- if and $alerts.enabled (not $alerts.webhookSecret.name) }}
{{- fail (printf "%s.enabled needs %s.webhookSecret.name: a Secret in %s that holds the webhook's URL." $command $command $.Release.Namespace) }}
{{- end }}
{{- if and $alerts.enabled (include "gpu-top.policy" $) (gt (int $alerts.durationSeconds) 86400) }}
{{- fail (printf "%s.durationSeconds is over a day, and the admission policy refuses so long a probe. Shorten it, or use waste --prometheus." $command) }}
{{- end }}
{{- range $alerts.args }}
{{- if regexMatch "^--duration(=|$)" . }}
{{- fail (printf "set %s.durationSeconds instead of passing --duration, so that the Job's deadline allows for it." $command) }}
{{- end }}
{{- if regexMatch "^--webhook(=|$)" . }}
{{- fail (printf "set %s.webhookSecret instead of passing --webhook, which everyone who may list pods could read." $command) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.serve.serviceMonitor.enabled (not .Values.serve.enabled) }}
{{- fail "serve.serviceMonitor.enabled needs serve.enabled." }}
{{- end }}
