# The log. Every other volume can be made again from this one.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: home
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
# The server and the flow worker take turns on the log by file locks, which hold on one node only.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poimen
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: poimen}
  template:
    metadata:
      labels: {app.kubernetes.io/name: poimen}
      annotations:
        kubectl.kubernetes.io/default-container: server
    spec:
      # Requests have 30 seconds to finish.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Service links would add variables such as POIMEN_PORT, which look like misspelt settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: poimen
          command: [mem, serve, --host=0.0.0.0, --port=8080]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: POIMEN_POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: postgres-app, key: uri}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /ready, which fails while PostgreSQL is down: writes can still reach the log then.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: server-tmp, mountPath: /tmp}
        # It has no probe: it exits when it cannot work, and must not make the server unready.
        - name: worker
          image: poimen
          command: [poimen-worker]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: POIMEN_POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: postgres-app, key: uri}
            - name: PREFECT_API_URL
              value: http://prefect:4200/api
            - name: PREFECT_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect, key: auth-string}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: worker-tmp, mountPath: /tmp}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: home}
        - {name: server-tmp, emptyDir: {}}
        - {name: worker-tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: poimen
spec:
  selector: {app.kubernetes.io/name: poimen}
  # There is no other pod to turn to, and a worker's restart is no reason to refuse requests.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8080, targetPort: http}
