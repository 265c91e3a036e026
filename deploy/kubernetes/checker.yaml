# A leader and a standby. Each rebuilds its store from Kafka.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: checker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sapwood, app.kubernetes.io/component: checker }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: checker }
      containers:
        - name: sapwood
          image: sapwood
          args: [checker]
          ports:
            - { name: client, containerPort: 8663 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 512Mi }
      volumes:
        - { name: data, emptyDir: {} }
