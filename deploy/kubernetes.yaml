# It needs Kubernetes 1.30, and a secret `gatecal` with GATECAL_TOKEN and the bucket's AWS_ variables.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gatecal
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: gatecal }
  template:
    metadata:
      labels: { app: gatecal }
    spec:
      # This covers preStop, 25 seconds for the requests in flight, and the log's last write.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: gatecal }
      containers:
        - name: gatecal
          image: my-registry/gatecal-http:0.1.0
          # The log is the gate's `traffic`. A gate that learns accepts nothing without it.
          args: ["s3://my-bucket/gates/router", "--log", "s3://my-bucket/log/router"]
          envFrom:
            - secretRef: { name: gatecal }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # A pod gets new connections until every node and balancer has heard that it is going.
            preStop:
              sleep: { seconds: 15 }
          # The memory must hold the model and the pool, twice while a new record takes over.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /tmp }
      volumes:
        # A crash leaves its downloads behind. At the limit, the pod is replaced.
        - { name: cache, emptyDir: { sizeLimit: 10Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: gatecal
spec:
  selector: { app: gatecal }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gatecal
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: gatecal }
