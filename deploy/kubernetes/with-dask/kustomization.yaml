# The base, with a Dask cluster on which the flows embed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: poimen

resources:
  - ../base
  - dask.yaml

configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - POIMEN_DASK_ADDRESS=tcp://dask-scheduler:8786
