# Retrains every night. Unchanged sources skip every phase, and the gate keeps a worse model from going live.
apiVersion: batch/v1
kind: CronJob
metadata: { name: nightly, namespace: molbeam }
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      podFailurePolicy:
        rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
      template:
        metadata:
          labels: { app: nightly }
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
          initContainers:
            - name: extractor
              image: molbeam/extractor:0.1.0
              command: [python, -m, molbeam_extractor]
              envFrom:
                - configMapRef: { name: molbeam }
                - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
              env:
                - name: MOLBEAM_RUN_ID
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
              resources:
                requests: { cpu: 100m, memory: 256Mi }
                limits: { cpu: 1, memory: 1Gi }
              volumeMounts: [{ name: tmp, mountPath: /tmp }]
              securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
            - name: preprocessor
              image: molbeam/preprocessor:0.1.0
              command: [python, -m, molbeam_preprocessor]
              envFrom:
                - configMapRef: { name: molbeam }
                - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
              env:
                - name: MOLBEAM_RUN_ID
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
              resources:
                requests: { cpu: 250m, memory: 1Gi }
                limits: { cpu: 4, memory: 6Gi }
              volumeMounts: [{ name: tmp, mountPath: /tmp }]
              securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
            - name: trainer
              image: molbeam/trainer:0.1.0
              command: [python, -m, molbeam_trainer]
              envFrom:
                - configMapRef: { name: molbeam }
                - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
              env:
                - name: MOLBEAM_RUN_ID
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
              resources:
                requests: { cpu: 250m, memory: 1Gi }
                limits: { cpu: 4, memory: 6Gi }
              volumeMounts: [{ name: tmp, mountPath: /tmp }]
              securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          containers:
            - name: predictor
              image: molbeam/predictor:0.1.0
              command: [python, -m, molbeam_predictor]
              envFrom:
                - configMapRef: { name: molbeam }
                - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
              env:
                - name: MOLBEAM_RUN_ID
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
              resources:
                requests: { cpu: 250m, memory: 1Gi }
                limits: { cpu: 4, memory: 4Gi }
              volumeMounts: [{ name: tmp, mountPath: /tmp }]
              securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumes: [{ name: tmp, emptyDir: {} }]
