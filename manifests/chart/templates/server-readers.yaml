{{- /* This role reaches every port of every pod, so it is bound only on request. */}}
{{- with .Values.serverReaders }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-top-server-reader
  labels:
    app.kubernetes.io/name: gpu-top
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-top-server-reader
subjects: {{ include "gpu-top.subjects" . }}
{{- end }}
