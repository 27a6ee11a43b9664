# docker build -t tsagent .
#
# An image to copy from. Any Linux image gets tsagent, with its init and its libraries, from this line:
#   COPY --from=tsagent /usr/local /usr/local
ARG NODE_IMAGE=node:24-bookworm
FROM $NODE_IMAGE AS build
WORKDIR /src
COPY . .
RUN npm run build:executable && sh scripts/install-executable.sh /out

FROM scratch
COPY --from=build /out /usr/local
ENTRYPOINT ["/usr/local/bin/tsagent"]
