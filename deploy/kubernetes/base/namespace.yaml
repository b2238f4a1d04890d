apiVersion: v1
kind: Namespace
metadata:
  name: poimen
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  annotations:
    # Deleting it would delete the log's volume.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
