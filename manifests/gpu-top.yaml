apiVersion: v1
kind: Namespace
metadata:
  name: gpu-top
  labels:
    app.kubernetes.io/name: gpu-top
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    openshift.io/node-selector: ''
    gpu-top/stock-image: docker.io/library/python:3.12-slim
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-top-probe-only
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      resources:
      - pods
      - pods/ephemeralcontainers
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
    - apiGroups:
      - batch
      resources:
      - jobs
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: spec-changes
    expression: oldObject == null || object.spec != oldObject.spec
  variables:
  - name: builtImage
    expression: '""'
  - name: stockImage
    expression: '"docker.io/library/python:3.12-slim"'
  - name: isStock
    expression: variables.builtImage == ''
  - name: image
    expression: 'variables.isStock ? variables.stockImage : variables.builtImage'
  - name: command
    expression: 'variables.isStock ? ["python3", "-I", "-S", "-c", "\"\"\"The stock image''s command: runs the probe from a zip if its code has this hash. It must parse in Python 3.6.\"\"\"\n\nimport binascii\nimport io\nimport os\nimport sys\nimport time\n\n\ndef refuse(source: str, why: str) -> None:\n    \"\"\"Prints a report that says only why the probe can''t run, and exits.\"\"\"\n    sources = f''[{{\"name\":\"{source}\",\"status\":\"failed\",\"detail\":\"{why}\"}}]''\n    report = f''{{\"probe_version\":\"\",\"sample\":{{\"taken_at\":{time.time()}}},\"sources\":{sources}}}''\n    print(f\"GPU-TOP/2 data 0 {len(report)} {report}\\nGPU-TOP/2 end 1 {binascii.crc32(report.encode()):08x}\")\n    sys.exit()\n\n\ndef code_in(archive: bytes) -> \"dict[str, bytes]\":\n    \"\"\"Returns a zip''s files by name, without the licences, which installers place differently and nothing runs.\"\"\"\n    import zipfile\n\n    with zipfile.ZipFile(io.BytesIO(archive)) as reader:\n        return {name: reader.read(name) for name in reader.namelist() if not name.startswith(\"licenses/\")}\n\n\ndef digest(code: \"dict[str, bytes]\") -> str:\n    \"\"\"Hashes the files'' names and content. A zip''s own bytes depend on the Python and the zlib that made it.\"\"\"\n    from hashlib import sha256\n\n    parts = (sha256(name.encode()).digest() + sha256(code[name]).digest() for name in sorted(code))\n    return sha256(b\"\".join(parts)).hexdigest()\n\n\ndef main(path: str, sha256: str, *arguments: str) -> int:\n    if sys.hexversion < 0x030A0000:\n        refuse(\"image\", f\"it has Python {sys.version_info[0]}.{sys.version_info[1]}\")\n    try:\n        os.confstr(\"CS_GNU_LIBC_VERSION\")\n    except (OSError, ValueError):\n        refuse(\"image\", \"its C library is not glibc\")\n    try:\n        zipfile, _, _, _ = map(__import__, (\"zipfile\", \"hashlib\", \"ctypes\", \"zlib\"))\n    except ImportError as error:\n        refuse(\"image\", f\"its Python lacks the module {error.name}\")\n    try:\n        with open(path, \"rb\") as file:\n            code = code_in(file.read())\n    except Exception:  # A damaged zip fails in many ways.\n        code = {}\n    if digest(code) != sha256:\n        refuse(\"code\", \"its hash is not the one in the pod''s spec\")\n    # The volume can change at any time, and the importer may read a zip differently than zipfile does.\n    # So imports read a new, nameless zip of just the files that were checked.\n    copy = os.memfd_create(\"probe\") if hasattr(os, \"memfd_create\") else os.open(\"/dev/shm\", os.O_TMPFILE | os.O_RDWR)\n    with open(copy, \"wb\", closefd=False) as checked, zipfile.ZipFile(checked, \"w\") as writer:\n        for name, content in code.items():\n            writer.writestr(zipfile.ZipInfo(name), content)\n    sys.path.insert(0, f\"/proc/self/fd/{copy}\")\n    from gpu_probe import zip_entry\n\n    return zip_entry.main(arguments)\n\n\nif __name__ == \"__main__\":\n    sys.exit(main(*sys.argv[1:]))\n", "/code/gpu_probe.zip", "ed1e822c106ce28d2b014b080b3d381e8465046205c51b46eaa12a7186cd8782"] : [''python3'', ''-m'', ''gpu_probe'']'
  - name: driverRoot
    expression: '""'
  - name: runtimeClass
    expression: '""'
  - name: pod
    expression: 'object.kind == ''Job'' ? dyn(object).spec.template : dyn(object)'
  - name: spec
    expression: variables.pod.spec
  - name: probe
    expression: variables.spec.containers[0]
  validations:
  - expression: size(variables.spec.containers) == 1 && variables.probe.image == variables.image
    messageExpression: '''only the probe image '' + variables.image + '' may run here'''
  - expression: '!variables.isStock || !(''-I'' in variables.probe.?command.orValue([])) || variables.probe.command == variables.command'
    messageExpression: '''only the probe of kubectl gpu-top 0.2.0 (code ed1e822c) may run here'''
  - expression: variables.probe.?command.orValue([]) == variables.command && variables.probe.all(k, k in ['name', 'image', 'imagePullPolicy', 'command', 'args', 'env', 'resources', 'securityContext', 'volumeMounts', 'terminationMessagePath', 'terminationMessagePolicy']) && variables.probe.terminationMessagePath == '/dev/termination-log'
    messageExpression: '''only the probe command may run here'''
  - expression: '''--host-root=/host'' in variables.probe.?args.orValue([]) && variables.probe.args.all(a, a.matches(''^--(host-root=/host|(timeout|duration|interval)=[0-9][0-9.e+]*|kubelet-root=/[-A-Za-z0-9_./]*|stream|cmdline|quick|ranks|stacks|stacks-pod=[-0-9a-f]{32,36})$'') || (variables.driverRoot != '''' && a == ''--driver-root='' + variables.driverRoot))'
    messageExpression: '''an argument is not allowed; the driver root is fixed by this policy'''
  - expression: variables.probe.?env.orValue([]).all(e, has(e.value) && (e.name + '=' + e.value) in ['NVIDIA_VISIBLE_DEVICES=void', 'NVIDIA_VISIBLE_DEVICES=all', 'NVIDIA_DRIVER_CAPABILITIES=utility', 'NVIDIA_MIG_MONITOR_DEVICES=all'])
    messageExpression: '''a variable is not allowed'''
  - expression: 'variables.spec.?volumes.orValue([]).map(v, v.name) == (variables.isStock ? [''host'', ''code''] : [''host'']) && variables.probe.?volumeMounts.orValue([]).map(m, m.name) == variables.spec.volumes.map(v, v.name) && variables.spec.volumes[0].?hostPath.?path.orValue('''') == ''/'' && (!variables.isStock || has(variables.spec.volumes[1].configMap)) && variables.probe.volumeMounts.all(m, m.mountPath == ''/'' + m.name && m.?readOnly.orValue(false)) && variables.probe.volumeMounts[0].all(k, k in [''name'', ''mountPath'', ''readOnly'', ''mountPropagation'']) && (!variables.isStock || variables.probe.volumeMounts[1].all(k, k in [''name'', ''mountPath'', ''readOnly''])) && variables.probe.volumeMounts[0].?mountPropagation.orValue('''') == ''HostToContainer'''
    messageExpression: '''the only volumes allowed are the host at /host and the code at /code, both read-only'''
  - expression: variables.spec.?runtimeClassName.orValue('') in ['', variables.runtimeClass]
    messageExpression: '''the runtime class is fixed by this policy'''
  - expression: variables.spec.all(k, k in ['nodeName', 'hostPID', 'restartPolicy', 'terminationGracePeriodSeconds', 'automountServiceAccountToken', 'enableServiceLinks', 'tolerations', 'serviceAccountName', 'runtimeClassName', 'imagePullSecrets', 'containers', 'volumes', 'activeDeadlineSeconds', 'dnsPolicy', 'schedulerName', 'securityContext', 'serviceAccount', 'priority', 'priorityClassName', 'preemptionPolicy', 'overhead', 'nodeSelector']) && size(variables.spec.?securityContext.orValue({})) == 0 && variables.probe.securityContext.all(k, k in ['privileged', 'runAsUser', 'readOnlyRootFilesystem']) && variables.probe.securityContext.?readOnlyRootFilesystem.orValue(false) && !variables.spec.?automountServiceAccountToken.orValue(true) && !variables.spec.?enableServiceLinks.orValue(true) && variables.pod.?metadata.?annotations.orValue({}).all(k, k.matches('^(linkerd[.]io/inject|cluster-autoscaler[.]kubernetes[.]io/safe-to-evict|kubernetes[.]io/limit-ranger|kubernetes[.]azure[.]com/no-http-proxy-vars|openshift[.]io/scc|security[.]openshift[.]io/.*)$'))
    messageExpression: '''the pod has a field or an annotation that the probe does not use'''
  - expression: has(variables.spec.nodeName) && variables.spec.restartPolicy == 'Never' && !variables.spec.?priorityClassName.orValue('').startsWith('system-') && variables.probe.resources.all(k, k in ['requests', 'limits']) && variables.probe.resources.requests.all(k, variables.probe.resources.requests[k] == '0') && variables.probe.resources.limits.all(k, k in ['cpu', 'memory'])
    messageExpression: '''a probe must name its node, run once, and take nothing from workloads'''
  - expression: ((has(dyn(object).spec.activeDeadlineSeconds) && dyn(object).spec.activeDeadlineSeconds <= 90000) || (object.kind == 'Pod' && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'Job' && o.?controller.orValue(false)) && authorizer.group('batch').resource('jobs').subresource('status').namespace(request.namespace).check('update').allowed())) && (object.kind != 'Job' || (has(dyn(object).spec.ttlSecondsAfterFinished) && dyn(object).spec.ttlSecondsAfterFinished <= 90000)) && variables.spec.?terminationGracePeriodSeconds.orValue(0) <= 30 && variables.probe.args.all(a, !a.matches('^--(timeout|duration|interval)=') || double(a.split('=')[1]) <= 90000.0)
    messageExpression: '''a probe must end by itself within 25 hours'''
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-top-probe-only
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  policyName: gpu-top-probe-only
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: gpu-top
        app.kubernetes.io/name: gpu-top
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-top-no-exec
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      resources:
      - pods/exec
      - pods/attach
      apiVersions:
      - v1
      operations:
      - CONNECT
  validations:
  - expression: 'false'
    message: a command in a probe would be root on its node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-top-no-exec
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  policyName: gpu-top-no-exec
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: gpu-top
        app.kubernetes.io/name: gpu-top
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-top-keep-label
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      resources:
      - namespaces
      - namespaces/status
      - namespaces/finalize
      apiVersions:
      - v1
      operations:
      - UPDATE
  matchConditions:
  - name: was-ours
    expression: oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'gpu-top'
  validations:
  - expression: object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'gpu-top'
    message: without the label app.kubernetes.io/name=gpu-top, operators would be root on every node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-top-keep-label
  labels:
    app.kubernetes.io/name: gpu-top
spec:
  policyName: gpu-top-keep-label
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: gpu-top
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-top-reader
  labels:
    app.kubernetes.io/name: gpu-top
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  - pods
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - watch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  resourceNames:
  - gpu-top
- apiGroups:
  - apps
  resources:
  - replicasets
  - statefulsets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceslices
  - deviceclasses
  - devicetaintrules
  verbs:
  - list
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachineinstances
  verbs:
  - list
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  - daemonsets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - cronjobs
  verbs:
  - list
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - list
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - list
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - list
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  verbs:
  - list
- apiGroups:
  - kubevirt.io
  resources:
  - virtualmachines
  verbs:
  - list
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  - rayservices
  verbs:
  - list
- apiGroups:
  - kubeflow.org
  resources:
  - notebooks
  - pytorchjobs
  - mpijobs
  - tfjobs
  - jaxjobs
  - xgboostjobs
  - paddlejobs
  verbs:
  - list
- apiGroups:
  - argoproj.io
  resources:
  - rollouts
  - workflows
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - resourcequotas
  - events
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - list
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - list
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  - localqueues
  verbs:
  - list
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - list
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-top-reader
  labels:
    app.kubernetes.io/name: gpu-top
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpu-top-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: gpu-top:operators
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: gpu-top:viewers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-top-prober
  namespace: gpu-top
  labels:
    app.kubernetes.io/name: gpu-top
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - get
  - list
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - create
  - get
  - list
  - watch
  - delete
  - deletecollection
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - create
  - get
  - list
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-top-prober
  namespace: gpu-top
  labels:
    app.kubernetes.io/name: gpu-top
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpu-top-prober
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: gpu-top:operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-top-server-reader
  labels:
    app.kubernetes.io/name: gpu-top
rules:
- apiGroups:
  - ''
  resources:
  - pods/proxy
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - pods/portforward
  verbs:
  - get
  - create
