# Scores each file that arrives under the prefix. Keep one replica: two would both score a new file.
apiVersion: apps/v1
kind: Deployment
metadata: { name: watcher, namespace: molbeam }
spec:
  strategy: { type: Recreate }
  selector: { matchLabels: { app: watcher } }
  template:
    metadata:
      labels: { app: watcher }
    spec:
      nodeSelector: { kubernetes.io/arch: amd64 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: watcher
          image: molbeam/predictor:0.1.0
          command: [python, -m, molbeam_predictor, --watch, --input, "$(MOLBEAM_STORE)/inbox/"]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 4Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: tmp, emptyDir: {} }]
