# deploy/kubernetes/ours/kustomization.yaml
namespace: poimen
resources: [../base]   # or ../with-dask
images:
  - {name: poimen, newName: registry.example.com/poimen, newTag: 0.1.0}
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - POIMEN_OIDC_ISSUER=https://login.example.com/application/o/poimen/
      - POIMEN_OIDC_AUDIENCE=poimen
