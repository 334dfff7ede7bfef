# Three NATS servers on one host, to try a NATS cluster out. To outlast the loss of a host, run one on each of three.
# Set NATS_PASSWORD and NATS_ROUTE_PASSWORD (letters and digits) in a .env file beside this one.
# The ports open on loopback unless NATS_BIND names another of the host's addresses.

x-server: &server
  image: nats:2.10-alpine
  command: ["nats-server", "--config", "/etc/nats/nats.conf"]
  restart: unless-stopped

# The server reads each value as configuration, so the inner quotes keep a password from being taken for a number.
x-environment: &environment
  NATS_LISTEN: '"0.0.0.0:4222"'
  NATS_CLUSTER_LISTEN: '"0.0.0.0:6222"'
  NATS_STORE: '"/data"'
  NATS_PASSWORD: '"${NATS_PASSWORD:?set it in .env}"'
  NATS_ROUTE_PASSWORD: '"${NATS_ROUTE_PASSWORD:?set it in .env}"'
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats3:6222"]

services:
  nats1:
    <<: *server
    environment: { <<: *environment, NATS_NAME: nats1 }
    ports: ["${NATS_BIND:-127.0.0.1}:4222:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats1:/data"]
  nats2:
    <<: *server
    environment: { <<: *environment, NATS_NAME: nats2 }
    ports: ["${NATS_BIND:-127.0.0.1}:4223:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats2:/data"]
  nats3:
    <<: *server
    environment: { <<: *environment, NATS_NAME: nats3 }
    ports: ["${NATS_BIND:-127.0.0.1}:4224:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats3:/data"]

volumes:
  nats1:
  nats2:
  nats3:
