# The hot store is on the volume, and segments go to S3.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: indexer
spec:
  replicas: 1
  serviceName: indexer
  selector:
    matchLabels: { app.kubernetes.io/component: indexer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sapwood, app.kubernetes.io/component: indexer }
    spec:
      containers:
        - name: sapwood
          image: sapwood
          args: [indexer, --gateway-url=http://gateway:8663]
          ports:
            - { name: client, containerPort: 8663 }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: indexer
spec:
  selector: { app.kubernetes.io/component: indexer }
  ports:
    - { name: client, port: 8663, targetPort: client }
