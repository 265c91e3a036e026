apiVersion: v1
kind: Namespace
metadata:
  name: sapwood
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sapwood
automountServiceAccountToken: false
---
# A query node's port and /metrics take no token, so only this keeps other pods from them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: roles
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: admin
