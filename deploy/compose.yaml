# Habitus on one machine. docs/operating.md says how to make the secrets in deploy/.env.

x-environment: &environment
  HABITUS_KAFKA: kafka:19092
  HABITUS_STATE: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
  HABITUS_CONFIG: /etc/habitus/habitus.toml
  HABITUS_LOG_FORMAT: json

x-habitus: &habitus
  image: habitus:0.1.0
  build: { context: .., dockerfile: deploy/Dockerfile, target: engine }
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s # Time for the last checkpoints.
  volumes: ["./habitus.toml:/etc/habitus/habitus.toml:ro"]
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 8

  redis:
    image: redis:7.4
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --save # No snapshots: one more file in which an erased user would linger.
      - ""
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set it in deploy/.env}
    volumes: ["redis:/data"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep PONG]
      interval: 5s
      retries: 60

  worker:
    <<: *habitus
    command: [worker, --host, 0.0.0.0, --metrics-port, "8701"]
    deploy: { replicas: 2 }
    environment:
      <<: *environment
      HABITUS_READ_TOKEN: ${HABITUS_READ_TOKEN:?set it in deploy/.env}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8701/readyz')"]
      start_period: 60s

  server:
    <<: *habitus
    command: [serve, --host, 0.0.0.0, --port, "8700"]
    ports: ["127.0.0.1:8700:8700"]
    environment:
      <<: *environment
      HABITUS_PUSH_TOKEN: ${HABITUS_PUSH_TOKEN:?set it in deploy/.env}
      HABITUS_READ_TOKEN: ${HABITUS_READ_TOKEN:?set it in deploy/.env}
      HABITUS_ADMIN_TOKEN: ${HABITUS_ADMIN_TOKEN:?set it in deploy/.env}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8700/readyz')"]
      start_period: 60s

  scorer:
    <<: *habitus
    image: habitus-train:0.1.0
    build: { context: .., dockerfile: deploy/Dockerfile, target: train }
    command: [score, "${SCORE_TASK:-churn}", --every, 1h]
    environment: *environment

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    # Prometheus takes a token from a file, and not from its environment.
    entrypoint: [sh, -c]
    command:
      - >-
        printf %s "$$HABITUS_READ_TOKEN" > /tmp/read-token &&
        exec prometheus --config.file=/etc/habitus/prometheus.yml --storage.tsdb.path=/prometheus
    environment:
      HABITUS_READ_TOKEN: ${HABITUS_READ_TOKEN:?set it in deploy/.env}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/habitus:ro", "prometheus:/prometheus"]

volumes:
  kafka:
  redis:
  prometheus:
