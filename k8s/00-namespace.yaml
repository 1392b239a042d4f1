# kubectl applies files in the order of their names, so this one comes first.
apiVersion: v1
kind: Namespace
metadata:
  name: molbeam
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
