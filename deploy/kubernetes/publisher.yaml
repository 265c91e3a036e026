# A leader and a standby.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: publisher
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: publisher }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sapwood, app.kubernetes.io/component: publisher }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: publisher }
      containers:
        - name: sapwood
          image: sapwood
          args: [publisher]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
      volumes:
        - { name: data, emptyDir: {} }
