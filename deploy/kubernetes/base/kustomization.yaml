apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: poimen

resources:
  - namespace.yaml
  - poimen.yaml
  - prefect.yaml
  - postgres.yaml
  - opensearch.yaml
  - network.yaml

# The settings of the server and its worker. A change restarts their pod.
configMapGenerator:
  - name: settings
    literals:
      - POIMEN_OPENSEARCH_URL=http://opensearch:9200
