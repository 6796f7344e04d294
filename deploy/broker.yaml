apiVersion: v1
kind: Service
metadata:
  name: shardline-broker
spec:
  selector:
    app.kubernetes.io/name: shardline
    app.kubernetes.io/component: broker
  ports:
    - {name: broker, port: 7450, targetPort: broker}
    - {name: http, port: 7451, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardline-broker
spec:
  # Two brokers behind one name would split the pool. Trainers and workers ride out a restart.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: shardline
      app.kubernetes.io/component: broker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardline
        app.kubernetes.io/component: broker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7451"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's own process 1 then reaps orphans, and SIGTERM works while the command starts.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: broker
          image: shardline
          args: [broker, --bind, "tcp://0.0.0.0:7450", --http, "0.0.0.0:7451"]
          env:
            - name: SHARDLINE_AUTH_KEY
              valueFrom:
                secretKeyRef:
                  name: shardline
                  key: key
          ports:
            - {name: broker, containerPort: 7450}
            - {name: http, containerPort: 7451}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
