# Every role with etcd, Kafka and S3, on one machine. See docs/deploying.md.
#
#   deploy/make-secrets
#   SAPWOOD_UPSTREAM=http://NODE:8545 docker compose -f deploy/compose.yaml up --build -d
name: sapwood

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-role: &role
  <<: *service
  build: { context: .., dockerfile: deploy/Dockerfile }
  read_only: true
  cap_drop: [ALL]
  # Caches are sized from this.
  mem_limit: 2g
  # A gateway drains for 5 s, and any role then stops within 15 s.
  stop_grace_period: 30s
  networks: [default, stores]
  secrets: [admin-token, cluster-token, s3-access-key, s3-secret-key]
  healthcheck:
    test: [CMD, sapwood, status]
    interval: 10s
    timeout: 5s
  depends_on:
    etcd: { condition: service_healthy }
    kafka: { condition: service_healthy }
    buckets: { condition: service_completed_successfully }

x-settings: &settings
  SAPWOOD_UPSTREAM: ${SAPWOOD_UPSTREAM:?give the URL of a node, or several of one chain with commas}
  SAPWOOD_ETCD: http://etcd:2379
  SAPWOOD_LISTEN: 0.0.0.0:8663
  SAPWOOD_ADMIN_LISTEN: 0.0.0.0:8664
  SAPWOOD_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  SAPWOOD_CLUSTER_TOKEN_FILE: /run/secrets/cluster-token

x-pipeline-settings: &pipeline-settings
  <<: *settings
  SAPWOOD_KAFKA: kafka:9092
  SAPWOOD_S3: s3://sapwood
  # A block file's key is a prefix of other keys, which SeaweedFS cannot hold in one bucket.
  SAPWOOD_S3_OUTER: s3://sapwood-outer
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID_FILE: /run/secrets/s3-access-key
  AWS_SECRET_ACCESS_KEY_FILE: /run/secrets/s3-secret-key

services:
  gateway:
    <<: *role
    command: [gateway, --api-keys=/run/secrets/api-keys.yaml, --indexer-url=http://indexer:8663]
    environment: *settings
    secrets: [admin-token, cluster-token, api-keys.yaml]
    ports: ["127.0.0.1:8663:8663", "127.0.0.1:8664:8664"]
    volumes: ["gateway:/var/lib/sapwood"]

  publisher:
    <<: *role
    command: [publisher]
    environment:
      <<: *pipeline-settings
      SAPWOOD_EXECUTE: ${SAPWOOD_EXECUTE:-auto}
    volumes: ["publisher:/var/lib/sapwood"]

  checker:
    <<: *role
    command: [checker, --advertise=checker]
    environment: *pipeline-settings
    volumes: ["checker:/var/lib/sapwood"]

  # It serves only while the publisher executes blocks, so it starts only with `--profile node`.
  node:
    <<: *role
    profiles: [node]
    command: [node, --advertise=node, --keep=on-demand]
    environment: *pipeline-settings
    volumes: ["node:/var/lib/sapwood"]

  indexer:
    <<: *role
    command: [indexer, --gateway-url=http://gateway:8663]
    environment: *pipeline-settings
    volumes: ["indexer:/var/lib/sapwood"]

  etcd:
    <<: *service
    image: quay.io/coreos/etcd:v3.6.7
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-mode=periodic
      - --auto-compaction-retention=10m
    cap_drop: [ALL]
    networks: [stores]
    volumes: ["etcd:/data"]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 10s
      timeout: 5s

  kafka:
    <<: *service
    image: apache/kafka:4.2.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Sapwood creates its topics itself, with unlimited retention.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # Leaders write in transactions, whose log wants three brokers by default.
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
    cap_drop: [ALL]
    networks: [stores]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  s3:
    <<: *service
    image: &seaweedfs chrislusf/seaweedfs:4.18
    entrypoint: [sh, -ec]
    # With no keys it would let anyone in. Its master, volume server and filer stay on loopback.
    command:
      - |
        AWS_ACCESS_KEY_ID=$$(grep . /run/secrets/s3-access-key)
        AWS_SECRET_ACCESS_KEY=$$(grep . /run/secrets/s3-secret-key)
        export AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY
        chown seaweed /data
        exec su-exec seaweed weed server -dir=/data -ip=127.0.0.1 -master.telemetry=false \
          -master.volumeSizeLimitMB=1024 -volume.max=0 -volume.preStopSeconds=0 \
          -s3 -s3.ip.bind=0.0.0.0 -s3.iam=false -s3.port.iceberg=0
    stop_grace_period: 30s
    networks: [stores]
    secrets: [s3-access-key, s3-secret-key]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  buckets:
    <<: *service
    image: *seaweedfs
    restart: on-failure
    entrypoint: [sh, -ec]
    command:
      - |
        ask() { echo "$$1" | weed shell -master=127.0.0.1:9333; }
        has() { ask s3.bucket.list | grep " $$1[[:space:]]"; }
        for name in sapwood sapwood-outer; do
          has $$name || { ask "s3.bucket.create -name $$name"; has $$name; }
        done
    user: seaweed
    cap_drop: [ALL]
    network_mode: service:s3
    depends_on:
      s3: { condition: service_healthy }

networks:
  # etcd and Kafka have no passwords, so their network has no route in or out.
  stores: { internal: true }

volumes:
  checker:
  etcd:
  gateway:
  indexer:
  kafka:
  node:
  publisher:
  s3:

secrets:
  admin-token: { file: secrets/admin-token }
  api-keys.yaml: { file: secrets/api-keys.yaml }
  cluster-token: { file: secrets/cluster-token }
  s3-access-key: { file: secrets/s3-access-key }
  s3-secret-key: { file: secrets/s3-secret-key }
