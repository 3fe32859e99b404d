# Merge this into k9s's plugins.yaml; `k9s info` says where that is.
plugins:
  gpu-top-node:
    shortCut: Shift-G
    description: GPUs
    scopes: [nodes]
    command: kubectl
    args: [gpu-top, tui, --context, $CONTEXT, --node, $NAME]
  gpu-top-namespace:
    shortCut: Shift-G
    description: GPUs
    scopes: [pods]
    command: kubectl
    args: [gpu-top, tui, --context, $CONTEXT, --namespace, $NAMESPACE]
