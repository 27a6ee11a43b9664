ARG BASE_IMAGE=nginx:stable
FROM $BASE_IMAGE
COPY --from=tsagent /usr/local /usr/local
COPY default.conf upstreams.liquid /etc/nginx/conf.d/
ENTRYPOINT ["tsagent", "run", "--service", "proxy:80", "--template", "/etc/nginx/conf.d/upstreams.liquid:/etc/nginx/conf.d/upstreams.conf", "--", "nginx", "-g", "daemon off;"]
