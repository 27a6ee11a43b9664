# From the root of the repository:
#   docker build -t tsagent .
#   docker compose -f examples/compose.yaml up --build
#   curl localhost:8080

# For trying things out: these servers have no encryption and no ACLs.
x-server: &server
  image: hashicorp/consul:1.16.4
  command: agent -server -bootstrap-expect=3 -retry-join=consul-1 -retry-join=consul-2 -retry-join=consul-3 -retry-interval=1s -client=0.0.0.0 -hcl=disable_update_check=true

x-member: &member
  environment:
    TSAGENT_JOIN: consul-1,consul-2,consul-3

services:
  consul-1:
    <<: *server
    ports: ["127.0.0.1:8500:8500"]
  consul-2: *server
  consul-3: *server

  hello:
    <<: *member
    build: wrapped-program
    read_only: true
    deploy:
      replicas: 2

  proxy:
    <<: *member
    build: nginx
    ports: ["127.0.0.1:8080:80"]
