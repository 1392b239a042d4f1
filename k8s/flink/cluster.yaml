# A Flink session cluster for Beam's portable runner. The claim needs a storage class with ReadWriteMany.
# Flink's entrypoint rewrites its own configuration, so its containers have a writable root file system.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: flink-shared, namespace: molbeam }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 50Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flink-jobmanager, namespace: molbeam }
spec:
  selector: { matchLabels: { app: flink-jobmanager } }
  template:
    metadata:
      labels: { app: flink-jobmanager }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: jobmanager
          image: flink:1.20.3-scala_2.12-java17
          args: [jobmanager]
          env:
            - name: FLINK_PROPERTIES
              value: |
                jobmanager.rpc.address: flink-jobmanager
                blob.server.port: 6124
                restart-strategy.type: fixed-delay
                restart-strategy.fixed-delay.attempts: 6
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { cpu: 2, memory: 2Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata: { name: flink-jobmanager, namespace: molbeam }
spec:
  selector: { app: flink-jobmanager }
  ports:
    - { name: rpc, port: 6123 }
    - { name: blob, port: 6124 }
    - { name: rest, port: 8081 }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flink-taskmanager, namespace: molbeam }
spec:
  replicas: 2
  selector: { matchLabels: { app: flink-taskmanager } }
  template:
    metadata:
      labels: { app: flink-taskmanager }
    spec:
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
        - name: taskmanager
          image: flink:1.20.3-scala_2.12-java17
          args: [taskmanager]
          env:
            - name: FLINK_PROPERTIES
              value: |
                jobmanager.rpc.address: flink-jobmanager
                blob.server.port: 6124
                taskmanager.numberOfTaskSlots: 2
                taskmanager.memory.process.size: 3g
                taskmanager.memory.jvm-metaspace.size: 512m
                taskmanager.network.sort-shuffle.min-buffers: 32
                restart-strategy.type: fixed-delay
                restart-strategy.fixed-delay.attempts: 6
          resources:
            requests: { cpu: 500m, memory: 3Gi }
            limits: { cpu: 2, memory: 3Gi }
          volumeMounts: [{ name: shared, mountPath: /tmp/beam-artifact-staging, subPath: artifacts }]
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
        # In the same pod, because Beam has the two talk over localhost.
        - name: workers
          image: molbeam/flink-worker:0.1.0
          envFrom:
            - configMapRef: { name: molbeam }
            - { secretRef: { name: store-writer }, prefix: MOLBEAM_STORE_ }
          resources:
            requests: { cpu: 1, memory: 2Gi }
            limits: { cpu: 2, memory: 4Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }, { name: shared, mountPath: /scratch, subPath: scratch }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes:
        - { name: shared, persistentVolumeClaim: { claimName: flink-shared } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: flink-job-server, namespace: molbeam }
spec:
  selector: { matchLabels: { app: flink-job-server } }
  template:
    metadata:
      labels: { app: flink-job-server }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        runAsGroup: 9999
        fsGroup: 9999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: job-server
          image: molbeam/flink-job-server:0.1.0
          args: [--job-host=0.0.0.0, "--flink-master=flink-jobmanager:8081"]
          readinessProbe: { tcpSocket: { port: 8099 } }
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: 1, memory: 2Gi }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: shared, mountPath: /tmp/beam-artifact-staging, subPath: artifacts }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes:
        - { name: shared, persistentVolumeClaim: { claimName: flink-shared } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: flink-job-server, namespace: molbeam }
spec:
  selector: { app: flink-job-server }
  ports:
    - { name: jobs, port: 8099 }
    - { name: artifacts, port: 8098 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: flink, namespace: molbeam }
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [flink-jobmanager, flink-taskmanager, flink-job-server] }]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - { key: app, operator: In, values: [flink-jobmanager, flink-taskmanager, flink-job-server, on-flink] }
