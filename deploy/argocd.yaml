# An example: fill in the repository, its revision and the image.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: poimen
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/team/poimen.git
    targetRevision: main
    path: deploy/kubernetes/base
    kustomize:
      images: ["poimen=registry.example.com/poimen:0.1.0"]
  destination:
    server: https://kubernetes.default.svc
    namespace: poimen
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
