# Any pod may reach the gateways, and every call needs a key.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sapwood, app.kubernetes.io/component: gateway }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: gateway }
      containers:
        - name: sapwood
          image: sapwood
          args:
            - gateway
            - --api-keys=/etc/sapwood/api-keys.yaml
            - --indexer-url=http://indexer:8663
            - --drain-delay-ms=10000
          ports:
            - { name: client, containerPort: 8663 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
      volumes:
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: { app.kubernetes.io/component: gateway }
  ports:
    - { name: client, port: 8663, targetPort: client }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: gateway }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: client
