# Query nodes that keep their state in memory. kustomization.yaml says how many.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: node }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sapwood, app.kubernetes.io/component: node }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: node }
      containers:
        - name: sapwood
          image: sapwood
          args: [node, --keep=on-demand]
          ports:
            - { name: client, containerPort: 8663 }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
      volumes:
        - { name: data, emptyDir: {} }
