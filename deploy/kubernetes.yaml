# An owner and a warm standby. Set the image and the ConfigMap, and create the Secret:
#   kubectl create secret generic streamdedup --from-file=password=FILE --from-file=api-token=FILE
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamdedup
data:
  streamdedup.toml: |
    bootstrap-servers = ["kafka.example.com:9093"]
    input = ["news"]
    state = "/var/lib/streamdedup/index"
    log-format = "json"
    # Each HTML worker may take 384 MB, and the memory limit below allows for this many.
    workers = 1
    # Without these two lines there is no console and no API.
    api-port = 9470
    api-token-file = "/run/secrets/streamdedup/api-token"
    # To allow corrections, add a write-token to the Secret, and this line.
    # api-write-token-file = "/run/secrets/streamdedup/write-token"

    [kafka]
    "security.protocol" = "SASL_SSL"
    "sasl.mechanism" = "SCRAM-SHA-512"
    "sasl.username" = "streamdedup"

    [secret-file]
    "sasl.password" = "/run/secrets/streamdedup/password"
---
apiVersion: v1
kind: Service
metadata:
  name: streamdedup
  labels: &labels
    app.kubernetes.io/name: streamdedup
spec:
  clusterIP: None
  # A replica that is restoring is not ready, and its progress should still be scraped.
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
# The console and the API, on whichever replicas are ready: the owner, and a standby that has caught up.
apiVersion: v1
kind: Service
metadata:
  name: streamdedup-api
spec:
  selector:
    app.kubernetes.io/name: streamdedup
  ports:
    - {name: api, port: 9470, targetPort: api}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamdedup
spec:
  serviceName: streamdedup
  replicas: 2
  # A rollout then waits until every pod is ready. With Parallel it would replace the owner while the standby is still
  # restoring, and a disruption budget does not govern rollouts.
  podManagementPolicy: OrderedReady
  minReadySeconds: 10
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: streamdedup
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: streamdedup
          image: registry.example.com/streamdedup:1.2.0
          args: [run]
          env:
            # As a variable, it also serves `kubectl exec ... -- streamdedup doctor`.
            - {name: STREAMDEDUP_CONFIG, value: /etc/streamdedup/streamdedup.toml}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: api, containerPort: 9470}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 36
          # Stays green through a restore or a Kafka outage, which a restart would not shorten.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          # A standby is ready once it has caught up, which is what a rollout and the disruption budget wait for.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # The service, the feed's HTML worker and the API's. If one process passes the limit, all are killed.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamdedup}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/streamdedup, readOnly: true}
            - {name: secret, mountPath: /run/secrets/streamdedup, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: streamdedup}}
        - {name: secret, secret: {secretName: streamdedup}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamdedup
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamdedup
