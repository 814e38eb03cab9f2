apiVersion: v1
kind: Namespace
metadata:
  name: sidespin
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted  # At apply, not only when a pod is refused.
