# First: kubectl create secret generic gatecal --from-literal GATECAL_TOKEN=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gatecal
spec:
  replicas: 2
  selector:
    matchLabels: { app: gatecal }
  template:
    metadata:
      labels: { app: gatecal }
    spec:
      containers:
        - name: gatecal
          image: gatecal-http
          args: ["s3://my-bucket/gates/router"]
          envFrom:
            - secretRef: { name: gatecal }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: gatecal
spec:
  selector: { app: gatecal }
  ports:
    - { name: http, port: 80, targetPort: http }
