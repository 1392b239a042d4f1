# Generates the store's passwords as Secrets, once. Pods that need one wait until it exists.
apiVersion: v1
kind: ServiceAccount
metadata: { name: bootstrap, namespace: molbeam }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: bootstrap, namespace: molbeam }
rules:
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: bootstrap, namespace: molbeam }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootstrap }
subjects: [{ kind: ServiceAccount, name: bootstrap, namespace: molbeam }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: bootstrap, namespace: molbeam }
spec:
  template:
    metadata:
      labels: { app: bootstrap }
    spec:
      restartPolicy: OnFailure
      serviceAccountName: bootstrap
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: bootstrap
          image: molbeam/serving:0.1.0
          command: [python, -m, molbeam_serving.credentials]
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { cpu: 500m, memory: 256Mi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
