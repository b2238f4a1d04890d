# Whoever can use this server can run code beside the log, so only the worker may reach it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: prefect}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefect}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prefect
          image: poimen
          command: [prefect, server, start, --host=0.0.0.0, --port=4200]
          env:
            - name: PREFECT_HOME
              value: /data/prefect
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect, key: auth-string}
            # The UI is for `kubectl port-forward`.
            - name: PREFECT_SERVER_UI_API_URL
              value: http://127.0.0.1:4200/api
            - name: PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS
              value: http://127.0.0.1:4200
          ports:
            - {name: http, containerPort: 4200}
          startupProbe:
            httpGet: {path: /api/health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /api/health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /api/ready, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: prefect}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: prefect
spec:
  selector: {app.kubernetes.io/name: prefect}
  ports:
    - {name: http, port: 4200, targetPort: http}
