# Three replicas on a PostgreSQL of your own. docs/operations.md says how to make the Secret that they need.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sentinel
data:
  sentinel.toml: |
    # Add your [servers] and [policy] here. Until then every call is blocked.
    [keys.agent]
    role = "agent"
    secret = "${SENTINEL_AGENT_KEY}"

    # Each replica would have a folder of its own.
    [builtins]
    files = false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sentinel
spec:
  replicas: 3
  selector:
    matchLabels: { app: sentinel }
  template:
    metadata:
      labels: { app: sentinel }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, and then 20 seconds for the calls in flight.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sentinel
          # Build docker/Dockerfile, push it, and name it here.
          image: registry.example.com/sentinel:0.1.0
          args: [sentinel, serve, --workers, "2"]
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: sentinel, key: DATABASE_URL } }
            - name: SENTINEL_SECRET_KEY
              valueFrom: { secretKeyRef: { name: sentinel, key: SENTINEL_SECRET_KEY } }
            - name: SENTINEL_ADMIN_KEY
              valueFrom: { secretKeyRef: { name: sentinel, key: SENTINEL_ADMIN_KEY } }
            - name: SENTINEL_AGENT_KEY
              valueFrom: { secretKeyRef: { name: sentinel, key: SENTINEL_AGENT_KEY } }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: a database that is down is no reason to restart.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Sentinel refuses new calls from SIGTERM on, so the Service must have dropped it by then.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sentinel, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - { name: config, configMap: { name: sentinel } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: sentinel
spec:
  selector: { app: sentinel }
  # For the few things that need sticky routing. Behind an ingress, set that up there.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sentinel
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: sentinel }
