# Any setting can go here as MOLBEAM_<NAME>. After a change: kubectl apply -f k8s/ && make k8s-rerun
apiVersion: v1
kind: ConfigMap
metadata: { name: molbeam, namespace: molbeam }
data:
  MOLBEAM_RECIPE: molecules
  MOLBEAM_SOURCE: "" # the synthetic sample; or pubchem, or an https://, ftp:// or s3:// address
  MOLBEAM_LABEL: ""
  MOLBEAM_RUN_ID: first
  MOLBEAM_WAIT: "86400" # a phase stops waiting much sooner if the one before it fails, dies or never starts
  MOLBEAM_STORE: s3://molbeam
  MOLBEAM_STORE_ENDPOINT_URL: http://minio:9000
  MOLBEAM_SERVER: serving:8500
  MOLBEAM_REST_URL: http://127.0.0.1:8501 # through kubectl -n molbeam port-forward service/serving 8501
