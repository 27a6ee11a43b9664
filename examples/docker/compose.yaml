# docker compose -f examples/docker/compose.yaml up --build
# curl localhost:8500/v1/health/service/hello?passing

# For trying things out: these servers have no encryption and no ACLs.
x-server: &server
  image: consul:1.8.7
  command: agent -server -bootstrap-expect=3 -retry-join=consul-1 -retry-join=consul-2 -retry-join=consul-3 -retry-interval=1s -client=0.0.0.0 -hcl=disable_update_check=true

services:
  consul-1:
    <<: *server
    ports: ["127.0.0.1:8500:8500"]
  consul-2: *server
  consul-3: *server

  hello:
    build:
      context: ../..
      dockerfile: examples/docker/Dockerfile
    # Node cannot reap orphaned processes, so Docker's own init goes first.
    init: true
    environment:
      TSAGENT_JOIN: consul-1,consul-2,consul-3
    deploy:
      replicas: 2
