apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardline-worker
spec:
  # The autoscaler owns the number of replicas. One given here would come back with each apply.
  selector:
    matchLabels:
      app.kubernetes.io/name: shardline
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardline
        app.kubernetes.io/component: worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7451"
    spec:
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 35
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
        - name: worker
          image: shardline
          args: [worker, --data-root, /data, --drain-timeout, "25", --http, "0.0.0.0:7451"]
          envFrom:
            - configMapRef: {name: shardline-worker, optional: true}
            - secretRef: {name: shardline-storage, optional: true}
          env:
            - name: SHARDLINE_ADDRESS
              value: tcp://shardline-broker:7450
            - name: SHARDLINE_AUTH_KEY
              valueFrom:
                secretKeyRef:
                  name: shardline
                  key: key
            - name: SHARDLINE_CONNECT_TIMEOUT
              value: "60"
            # With no CPU limit, the default would be one worker for each CPU of the node.
            - name: SHARDLINE_PROCESSES
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
          ports:
            - {name: http, containerPort: 7451}
          resources:
            requests: {cpu: "4", memory: 2Gi}
            limits: {memory: 8Gi}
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
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: home, mountPath: /home/shardline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # For shards in object storage, make this an emptyDir too.
        - name: data
          persistentVolumeClaim: {claimName: shardline-data, readOnly: true}
        - name: credentials
          secret: {secretName: shardline-storage, optional: true}
        # Unused until SHARDLINE_DATA_CACHE names it. It is on the node's disk, and ends with the pod.
        - name: cache
          emptyDir: {}
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
