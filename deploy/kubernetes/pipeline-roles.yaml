# Merged into each role but the gateway, which needs neither Kafka nor S3.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: sapwood
          # This list replaces the one in every-role.yaml.
          envFrom:
            - configMapRef: { name: registry }
            - configMapRef: { name: pipeline }
          volumeMounts:
            - { name: s3, mountPath: /etc/sapwood-s3, readOnly: true }
      volumes:
        - name: s3
          secret: { secretName: sapwood-s3, defaultMode: 0440, optional: true }
