# A stack for one machine: docker compose -f deploy/compose.yaml up --build
# Nothing in it asks for a password, so every port is published on loopback only.
# Set API_TOKEN to 16 characters or more to turn on the console and the API, and WRITE_TOKEN to allow corrections.
name: streamdedup

x-streamdedup: &streamdedup
  build: {context: .., dockerfile: deploy/Dockerfile}
  command: [run]
  environment: &environment
    STREAMDEDUP_BOOTSTRAP_SERVERS: kafka:19092
    STREAMDEDUP_INPUT: news
    STREAMDEDUP_STATE: /var/lib/streamdedup/index
    STREAMDEDUP_STORY_TOPIC: stories
    STREAMDEDUP_STATUS_TITLES: always
    STREAMDEDUP_API_TOKEN: ${API_TOKEN:-}
    STREAMDEDUP_API_WRITE_TOKEN: ${WRITE_TOKEN:-}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    start_period: 2m
  depends_on:
    create-input: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  create-input:
    image: apache/kafka:4.1.1
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command: --bootstrap-server kafka:19092 --create --if-not-exists --topic news --partitions 4
    restart: on-failure
    depends_on: [kafka]

  # The two are alike: whichever joins first is the owner.
  # A status page links to the console on the port that its process listens on, so each is published under its own number.
  streamdedup:
    <<: *streamdedup
    environment: {<<: *environment, STREAMDEDUP_API_PORT: "${API_TOKEN:+9470}"}
    ports: ["127.0.0.1:9464:9464", "127.0.0.1:9470:9470"]
    volumes: ["first-index:/var/lib/streamdedup"]

  standby:
    <<: *streamdedup
    environment: {<<: *environment, STREAMDEDUP_API_PORT: "${API_TOKEN:+9471}"}
    ports: ["127.0.0.1:9465:9464", "127.0.0.1:9471:9471"]
    volumes: ["second-index:/var/lib/streamdedup"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamdedup.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/streamdedup.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/streamdedup.json:ro

volumes:
  kafka:
  first-index:
  second-index:
