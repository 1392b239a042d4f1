# TF Serving cannot read S3, so the sync sidecar mirrors each live version into a volume that the two share.
apiVersion: apps/v1
kind: Deployment
metadata: { name: serving, namespace: molbeam }
spec:
  selector: { matchLabels: { app: serving } }
  template:
    metadata:
      labels: { app: serving }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      nodeSelector: { kubernetes.io/arch: amd64 }
      terminationGracePeriodSeconds: 10 # the image's entrypoint ignores SIGTERM
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: sync
          image: molbeam/serving:0.1.0
          restartPolicy: Always
          command: [python, -m, molbeam_serving]
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-reader }, prefix: MOLBEAM_STORE_ }
          startupProbe: { exec: { command: [test, -f, /served/models.config] }, periodSeconds: 2, failureThreshold: 60 }
          resources:
            requests: { cpu: 50m, memory: 96Mi }
            limits: { cpu: 500m, memory: 512Mi }
          volumeMounts: [{ name: served, mountPath: /served }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      containers:
        - name: serving
          image: tensorflow/serving:2.21.0
          args:
            - --model_config_file=/served/models.config
            - --model_config_file_poll_wait_seconds=2
            - --monitoring_config_file=/served/monitoring.config
            - --enable_profiler=false
            - --max_num_load_retries=0
          ports: [{ name: grpc, containerPort: 8500 }, { name: rest, containerPort: 8501 }]
          # Metadata answers only for a loaded version. There is no liveness probe, which would kill a pod
          # that is still waiting for its first model.
          readinessProbe:
            periodSeconds: 5
            timeoutSeconds: 5
            exec:
              command:
                - bash
                - -ec
                - |
                  shopt -s failglob
                  for model in /served/*/; do
                    model=${model%/}
                    exec 3<>/dev/tcp/127.0.0.1/8501
                    printf 'GET /v1/models/%s/metadata HTTP/1.0\r\n\r\n' "${model##*/}" >&3
                    read -r _ status _ <&3
                    [ "$status" != 200 ] || exit 0
                  done
                  exit 1
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { cpu: 4, memory: 4Gi }
          volumeMounts: [{ name: served, mountPath: /served, readOnly: true }, { name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes: [{ name: served, emptyDir: {} }, { name: tmp, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata: { name: serving, namespace: molbeam }
spec:
  selector: { app: serving }
  ports:
    - { name: grpc, port: 8500 }
    - { name: rest, port: 8501 }
