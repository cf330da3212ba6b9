# Untested: no container engine has run this.
# From this folder: docker compose up --build
# Clients on the host connect to localhost:9092, 9093 and 9094.
name: millrace

x-broker: &broker
  build: { context: ../.., dockerfile: tools/container/Dockerfile }
  depends_on: [etcd]
  restart: on-failure
  stop_grace_period: 2m
  cap_drop: [ALL]
  security_opt: ["seccomp=seccomp.json", "no-new-privileges=true"]
  ulimits: { memlock: -1, nofile: 1048576 }

services:
  etcd:
    build:
      dockerfile_inline: |
        FROM debian:12-slim
        RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server
    command: >
      etcd --data-dir /data --auto-compaction-retention 1h
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    volumes: ["etcd:/data"]

  broker-1:
    <<: *broker
    command: >
      serve /etc/millrace/server.properties --override node.id=1
      --override etcd.endpoints=http://etcd:2379
      --override listeners=INSIDE://broker-1:19092,OUTSIDE://0.0.0.0:9092
      --override advertised.listeners=INSIDE://broker-1:19092,OUTSIDE://localhost:9092
      --override listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
      --override inter.broker.listener.name=INSIDE --override metrics.listener=0.0.0.0:9404
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9404:9404"]
    volumes: ["broker-1:/var/lib/millrace"]

  broker-2:
    <<: *broker
    command: >
      serve /etc/millrace/server.properties --override node.id=2
      --override etcd.endpoints=http://etcd:2379
      --override listeners=INSIDE://broker-2:19092,OUTSIDE://0.0.0.0:9092
      --override advertised.listeners=INSIDE://broker-2:19092,OUTSIDE://localhost:9093
      --override listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
      --override inter.broker.listener.name=INSIDE --override metrics.listener=0.0.0.0:9404
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9405:9404"]
    volumes: ["broker-2:/var/lib/millrace"]

  broker-3:
    <<: *broker
    command: >
      serve /etc/millrace/server.properties --override node.id=3
      --override etcd.endpoints=http://etcd:2379
      --override listeners=INSIDE://broker-3:19092,OUTSIDE://0.0.0.0:9092
      --override advertised.listeners=INSIDE://broker-3:19092,OUTSIDE://localhost:9094
      --override listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT
      --override inter.broker.listener.name=INSIDE --override metrics.listener=0.0.0.0:9404
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9406:9404"]
    volumes: ["broker-3:/var/lib/millrace"]

volumes: { etcd: {}, broker-1: {}, broker-2: {}, broker-3: {} }
