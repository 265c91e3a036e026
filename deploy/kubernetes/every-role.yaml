# Merged into each role's workload, whatever its kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      serviceAccountName: sapwood
      # A gateway drains for 10 s, and any role then stops within 15 s.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sapwood
          env:
            - name: SAPWOOD_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: SAPWOOD_LISTEN, value: "0.0.0.0:8663" }
            - { name: SAPWOOD_ADMIN_LISTEN, value: "0.0.0.0:8664" }
            - { name: SAPWOOD_CONFIG, value: /etc/sapwood/sapwood.yaml }
            - { name: SAPWOOD_ADMIN_TOKEN_FILE, value: /etc/sapwood/admin-token }
            - { name: SAPWOOD_CLUSTER_TOKEN_FILE, value: /etc/sapwood/cluster-token }
          envFrom:
            - configMapRef: { name: registry }
          ports:
            - { name: admin, containerPort: 8664 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/sapwood }
            - { name: secrets, mountPath: /etc/sapwood, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: sapwood, defaultMode: 0440 }
