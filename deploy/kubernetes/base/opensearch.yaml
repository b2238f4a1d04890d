apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: opensearch
spec:
  replicas: 2
  serviceName: opensearch-nodes
  # Neither node can form the cluster alone.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: opensearch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: opensearch}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: opensearch}
      containers:
        - name: opensearch
          image: opensearchproject/opensearch:3.5.0
          env:
            - {name: cluster.name, value: poimen}
            - name: node.name
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: discovery.seed_hosts, value: opensearch-nodes}
            - {name: cluster.initial_cluster_manager_nodes, value: "opensearch-0,opensearch-1"}
            # With mmap it demands a sysctl that a restricted pod cannot set.
            - {name: node.store.allow_mmap, value: "false"}
            - {name: OPENSEARCH_JAVA_OPTS, value: -Xms1g -Xmx1g}
            # It has no password, so network.yaml is all that guards it.
            - {name: DISABLE_SECURITY_PLUGIN, value: "true"}
          ports:
            - {name: http, containerPort: 9200}
            - {name: transport, containerPort: 9300}
          startupProbe:
            tcpSocket: {port: transport}
            failureThreshold: 30
          livenessProbe:
            tcpSocket: {port: transport}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          # Its root stays writable, for the keystore and the logs.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /usr/share/opensearch/data}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: opensearch
spec:
  selector: {app.kubernetes.io/name: opensearch}
  ports:
    - {name: http, port: 9200, targetPort: http}
---
# By which the nodes find each other, before either is ready.
apiVersion: v1
kind: Service
metadata:
  name: opensearch-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: opensearch}
  ports:
    - {name: transport, port: 9300, targetPort: transport}
