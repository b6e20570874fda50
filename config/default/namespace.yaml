apiVersion: v1
kind: Namespace
metadata:
  name: tidewire-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
