kubectl apply --kustomize deploy/kubernetes/ours
kubectl --namespace poimen exec deploy/poimen -- mem token --project shop --name ci
kubectl --namespace poimen port-forward service/prefect 4200   # Prefect's UI
