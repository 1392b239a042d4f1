# Nothing comes in but what is allowed here, and only the pods that fetch data or call the API server reach out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: default, namespace: molbeam }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{ podSelector: {} }]
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: outside, namespace: molbeam }
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [extractor, nightly, bootstrap] }]
  policyTypes: [Egress]
  egress: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: minio, namespace: molbeam }
spec:
  podSelector: { matchLabels: { app: minio } }
  ingress:
    - from: [{ podSelector: {} }]
      ports: [{ port: 9000 }]
---
# The server has no authentication. Label your callers' and Prometheus's namespaces molbeam/client=true.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: serving, namespace: molbeam }
spec:
  podSelector: { matchLabels: { app: serving } }
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector: { matchLabels: { molbeam/client: "true" } }
      ports: [{ port: 8500 }, { port: 8501 }]
