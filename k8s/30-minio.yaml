# The store. Deleting the claim, or the namespace, erases every model.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: minio, namespace: molbeam }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 20Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: minio, namespace: molbeam }
spec:
  strategy: { type: Recreate }
  selector: { matchLabels: { app: minio } }
  template:
    metadata:
      labels: { app: minio }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: minio
          image: docker.io/pgsty/silo:RELEASE.2026-11-12T00-00-00Z
          args: [server, /data, --console-address, ":9001"]
          env:
            - { name: HOME, value: /tmp }
            - { name: MC_CONFIG_DIR, value: /tmp/mc }
            - name: MINIO_ROOT_USER
              valueFrom: { secretKeyRef: { name: store-root, key: ACCESS_KEY_ID } }
            - name: MINIO_ROOT_PASSWORD
              valueFrom: { secretKeyRef: { name: store-root, key: SECRET_ACCESS_KEY } }
            - name: WRITER_PASSWORD
              valueFrom: { secretKeyRef: { name: store-writer, key: SECRET_ACCESS_KEY } }
            - name: READER_PASSWORD
              valueFrom: { secretKeyRef: { name: store-reader, key: SECRET_ACCESS_KEY } }
          ports: [{ name: s3, containerPort: 9000 }]
          lifecycle:
            # The pod is not ready until this has run, so no phase meets a store without its bucket and users.
            postStart:
              exec:
                command:
                  - sh
                  - -ec
                  - |
                    export MC_HOST_store="http://$MINIO_ROOT_USER:$MINIO_ROOT_PASSWORD@127.0.0.1:9000"
                    mc ready store
                    mc mb --ignore-existing store/molbeam
                    grant() {
                      echo '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":['"$3"'],
                        "Resource":["arn:aws:s3:::molbeam","arn:aws:s3:::molbeam/*"]}]}' > /tmp/policy.json
                      mc admin policy create store "molbeam-$1" /tmp/policy.json
                      mc admin user add store "$1" "$2"
                      case `mc admin user info store "$1"` in
                        *"molbeam-$1"*) ;;
                        *) mc admin policy attach store "molbeam-$1" --user "$1" ;;
                      esac
                    }
                    reading='"s3:GetBucketLocation","s3:ListBucket","s3:GetObject"'
                    grant reader "$READER_PASSWORD" "$reading"
                    grant writer "$WRITER_PASSWORD" "$reading"',"s3:PutObject","s3:DeleteObject","s3:AbortMultipartUpload"'
          readinessProbe: { httpGet: { path: /minio/health/ready, port: s3 }, periodSeconds: 5 }
          livenessProbe: { httpGet: { path: /minio/health/live, port: s3 }, periodSeconds: 30, timeoutSeconds: 10 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { cpu: 2, memory: 2Gi }
          volumeMounts: [{ name: data, mountPath: /data }, { name: tmp, mountPath: /tmp }]
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
      volumes:
        - { name: data, persistentVolumeClaim: { claimName: minio } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: minio, namespace: molbeam }
spec:
  selector: { app: minio }
  ports:
    - { name: s3, port: 9000 }
