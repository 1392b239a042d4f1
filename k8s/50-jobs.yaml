# Jobs have no order, so each waits for the record that the phase before it leaves under MOLBEAM_RUN_ID.
# Exit status 2 is a cause that the log explains and a retry would not cure.
apiVersion: batch/v1
kind: Job
metadata: { name: extractor, namespace: molbeam }
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
  template:
    metadata:
      labels: { app: extractor }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: extractor
          image: molbeam/extractor:0.1.0
          command: [python, -m, molbeam_extractor]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { cpu: 1, memory: 1Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: preprocessor, namespace: molbeam }
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
  template:
    metadata:
      labels: { app: preprocessor }
    spec:
      restartPolicy: Never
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
        - name: preprocessor
          image: molbeam/preprocessor:0.1.0
          command: [python, -m, molbeam_preprocessor]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 6Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: trainer, namespace: molbeam }
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
  template:
    metadata:
      labels: { app: trainer }
    spec:
      restartPolicy: Never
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
        - name: trainer
          image: molbeam/trainer:0.1.0
          command: [python, -m, molbeam_trainer]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 6Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: tmp, emptyDir: {} }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: predictor, namespace: molbeam }
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
  template:
    metadata:
      labels: { app: predictor }
    spec:
      restartPolicy: Never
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
        - name: predictor
          image: molbeam/predictor:0.1.0
          command: [python, -m, molbeam_predictor]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 4Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: tmp, emptyDir: {} }]
