# Nothing may reach a pod, except as the other policies say.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: poimen
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: poimen}
  ingress:
    - ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: prefect}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: poimen}
      ports: [{port: 4200}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: opensearch
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: opensearch}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: poimen}
      ports: [{port: 9200}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: opensearch}
      ports: [{port: 9300}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {cnpg.io/cluster: postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: poimen}
      ports: [{port: 5432}]
    - from:
        - podSelector:
            matchLabels: {cnpg.io/cluster: postgres}
      ports: [{port: 5432}, {port: 8000}]
    # The operator, in its default namespace.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: cnpg-system}
      ports: [{port: 5432}, {port: 8000}]
