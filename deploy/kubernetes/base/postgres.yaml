# Needs the CloudNativePG operator, which makes the Secret `postgres-app`.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: postgres
spec:
  instances: 2
  # The standard image has pgvector, and the minimal one does not.
  imageName: ghcr.io/cloudnative-pg/postgresql:18-standard-trixie
  bootstrap:
    initdb:
      database: poimen
      owner: poimen
      # Only a superuser may create this extension, and the owner is none.
      postInitApplicationSQL:
        - CREATE EXTENSION IF NOT EXISTS vector
  postgresql:
    parameters:
      shared_buffers: 512MB
      maintenance_work_mem: 512MB
  storage:
    size: 20Gi
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 2Gi}
