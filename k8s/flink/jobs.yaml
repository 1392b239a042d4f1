# The preprocessor and predictor Jobs, submitting to Flink. They replace those in ../50-jobs.yaml; see docs/scaling.md.
apiVersion: batch/v1
kind: Job
metadata: { name: preprocessor, namespace: molbeam }
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2] } }]
  template:
    metadata:
      labels: { app: on-flink }
    spec:
      restartPolicy: Never
      nodeSelector: { kubernetes.io/arch: amd64 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: preprocessor
          image: molbeam/preprocessor:0.1.0
          command: [python, -m, molbeam_preprocessor]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          env:
            - { name: MOLBEAM_SCRATCH, value: /scratch }
            - name: MOLBEAM_BEAM_OPTIONS
              value: >-
                ["--runner=PortableRunner", "--job_endpoint=flink-job-server:8099",
                "--artifact_endpoint=flink-job-server:8098", "--environment_type=EXTERNAL",
                "--environment_config=localhost:50000", "--parallelism=4", "--job_server_timeout=600"]
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 6Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }, { name: shared, mountPath: /scratch, subPath: scratch }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes:
        - { name: shared, persistentVolumeClaim: { claimName: flink-shared } }
        - { name: tmp, emptyDir: {} }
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
      labels: { app: on-flink }
    spec:
      restartPolicy: Never
      nodeSelector: { kubernetes.io/arch: amd64 }
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: predictor
          image: molbeam/predictor:0.1.0
          command: [python, -m, molbeam_predictor]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          env:
            - { name: MOLBEAM_SCRATCH, value: /scratch }
            - name: MOLBEAM_BEAM_OPTIONS
              value: >-
                ["--runner=PortableRunner", "--job_endpoint=flink-job-server:8099",
                "--artifact_endpoint=flink-job-server:8098", "--environment_type=EXTERNAL",
                "--environment_config=localhost:50000", "--parallelism=4", "--job_server_timeout=600"]
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 4, memory: 4Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }, { name: shared, mountPath: /scratch, subPath: scratch }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes:
        - { name: shared, persistentVolumeClaim: { claimName: flink-shared } }
        - { name: tmp, emptyDir: {} }
