# Three nodes for trying things out: docker compose --file cluster-scripts/compose.yaml up
#
# They have no TLS, so their ports are published on loopback only, where the commands look by default.
name: quorlock

x-node: &node
  build: { context: .., dockerfile: cluster-scripts/Dockerfile }
  restart: on-failure

x-settings: &settings
  QUORLOCK_INITIAL_CLUSTER: 1=node1,2=node2,3=node3
  QUORLOCK_INSECURE: "true"

services:
  node1:
    <<: *node
    environment: { <<: *settings, QUORLOCK_ID: "1" }
    ports: ["127.0.0.1:7181:7181"]
    volumes: ["node1:/var/lib/quorlock"]
  node2:
    <<: *node
    environment: { <<: *settings, QUORLOCK_ID: "2" }
    ports: ["127.0.0.1:7182:7181"]
    volumes: ["node2:/var/lib/quorlock"]
  node3:
    <<: *node
    environment: { <<: *settings, QUORLOCK_ID: "3" }
    ports: ["127.0.0.1:7183:7181"]
    volumes: ["node3:/var/lib/quorlock"]

volumes:
  node1:
  node2:
  node3:
