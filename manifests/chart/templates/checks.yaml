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

{{- /* Beside the manifests, a value that the chart can't act on must not pass in silence. */}}
{{- $isBeside := include "gpu-top.besideManifests" . }}
{{- if $isBeside }}
{{- $remedy := "To replace that installation, pass --take-ownership and --set replaceManifests=true." }}
{{- $installed := lookup "v1" "Namespace" "" $namespace }}
{{- if not $installed }}
{{- fail (printf "`kubectl gpu-top manifests` was applied, but not with the namespace %s. Set probe.namespace to the one that it made. %s" $namespace $remedy) }}
{{- end }}
{{- range $value, $flag := dict "image" "image" "stockImage" "stock-image" "runtimeClass" "runtime-class" }}
{{- if not (has (get $.Values.probe $value) (list "" (dig "metadata" "annotations" (print "gpu-top/" $flag) "" $installed))) }}
{{- fail (printf "probe.%s is not what `kubectl gpu-top manifests` recorded. Leave it out, or apply the manifests with --%s. %s" $value $flag $remedy) }}
{{- end }}
{{- end }}
{{- range list "operators" "viewers" }}
{{- if not (deepEqual (get $.Values .) (list (dict "kind" "Group" "name" (print "gpu-top:" .)))) }}
{{- fail (printf "%s would have no effect, since `kubectl gpu-top manifests` made the roles. Leave it out, and bind them with kubectl. %s" . $remedy) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.probe.image .Values.probe.stockImage }}
{{- fail "set probe.image or probe.stockImage, not both: only one can run." }}
{{- end }}

{{- if and (not $isBeside) (include "gpu-top.policy" .) (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "the admission policy needs Kubernetes 1.30, and this is %s. With helm template, pass --kube-version. To go without it, which makes operators root on every node, set policy=false." .Capabilities.KubeVersion.Version) }}
{{- end }}

{{- range $command, $values := pick .Values "report" "audit" "waste" "serve" }}
{{- if and $values.enabled (not $.Values.client.image) }}
{{- fail (printf "%s.enabled needs client.image. Build it with: docker build --target cli" $command) }}
{{- end }}
{{- end }}

{{- range $command, $alerts := include "gpu-top.scheduled" . | fromJson }}
{{- if and (ne $command "report") (not $alerts.webhookSecret.name) }}
{{- fail (printf "%s.enabled needs %s.webhookSecret.name: a Secret in %s that holds the webhook's URL. report needs none." $command $command $.Release.Namespace) }}
{{- end }}
{{- if and (include "gpu-top.policy" $) (gt (int $alerts.durationSeconds) 86400) }}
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
