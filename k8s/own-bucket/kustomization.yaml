# Your own bucket and registry, without MinIO. Edit the names below; docs/kubernetes.md has the commands.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../00-namespace.yaml
  - ../10-config.yaml
  - ../40-serving.yaml
  - ../50-jobs.yaml
  - ../60-network-policies.yaml
images:
  - { name: molbeam/extractor, newName: registry.example.com/molbeam/extractor }
  - { name: molbeam/preprocessor, newName: registry.example.com/molbeam/preprocessor }
  - { name: molbeam/trainer, newName: registry.example.com/molbeam/trainer }
  - { name: molbeam/predictor, newName: registry.example.com/molbeam/predictor }
  - { name: molbeam/serving, newName: registry.example.com/molbeam/serving }
patches:
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata: { name: molbeam, namespace: molbeam }
      data:
        MOLBEAM_STORE: s3://your-bucket/molbeam
        MOLBEAM_STORE_ENDPOINT_URL: https://s3.eu-west-1.amazonaws.com
        MOLBEAM_STORE_REGION: eu-west-1
  - target: { kind: NetworkPolicy, name: default }
    patch: |
      - { op: add, path: /spec/egress/-, value: { ports: [{ port: 443 }] } }
