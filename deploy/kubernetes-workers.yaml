# Fingerprint workers, for an app that is scaled out. Apply it beside kubernetes.yaml, with --role decide there.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamdedup-worker
spec:
  replicas: 2
  selector:
    # A name of their own: workers hold no index, so the API's Service and the disruption budget must not select them.
    matchLabels: &labels
      app.kubernetes.io/name: streamdedup-worker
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
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamdedup
          image: registry.example.com/streamdedup:1.2.0
          args: [run, --role, fingerprint]
          env:
            - {name: STREAMDEDUP_CONFIG, value: /etc/streamdedup/streamdedup.toml}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/streamdedup, readOnly: true}
            - {name: secret, mountPath: /run/secrets/streamdedup, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: streamdedup}}
        - {name: secret, secret: {secretName: streamdedup}}
