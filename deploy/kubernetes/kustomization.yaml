# Sapwood's roles, over your own etcd, Kafka and S3. See docs/deploying.md for the secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sapwood

# Set these two sections.
images:
  - { name: sapwood, newName: registry.example/sapwood, newTag: 0.1.0 }
configMapGenerator:
  - name: registry
    literals:
      - SAPWOOD_ETCD=https://etcd.example:2379
  - name: pipeline
    literals:
      - SAPWOOD_KAFKA=kafka.example:9093
      - SAPWOOD_KAFKA_TLS=true
      - SAPWOOD_S3=s3://BUCKET
      - AWS_REGION=us-east-1
      # Remove these two where the service account has a role of its own.
      - AWS_ACCESS_KEY_ID_FILE=/etc/sapwood-s3/s3-access-key
      - AWS_SECRET_ACCESS_KEY_FILE=/etc/sapwood-s3/s3-secret-key

# Query nodes are never ready unless the publisher executes blocks. Where it does, raise this.
replicas:
  - { name: node, count: 0 }

resources:
  - namespace.yaml
  - gateway.yaml
  - publisher.yaml
  - checker.yaml
  - node.yaml
  - indexer.yaml

patches:
  - path: every-role.yaml
    target: { kind: Deployment|StatefulSet }
  - path: pipeline-roles.yaml
    target: { kind: Deployment|StatefulSet, name: publisher|checker|node|indexer }
