kubectl apply --filename deploy/kubernetes/base/namespace.yaml
kubectl --namespace poimen create secret generic prefect \
  --from-literal auth-string="admin:$(openssl rand -hex 24)"
