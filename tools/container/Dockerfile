# Untested: no container engine has run this.
# From the top of the checkout: docker build -f tools/container/Dockerfile -t millrace .
FROM debian:12 AS build
COPY . /source
RUN /source/tools/package /package

FROM debian:12-slim
RUN --mount=from=build,source=/package,target=/package \
    apt-get update && \
    apt-get install --yes --no-install-recommends /package/millrace_*.deb && \
    rm -rf /var/lib/apt/lists/* && \
    sed -i /^listeners=/d /etc/millrace/server.properties
# The broker listens on every interface. KAFKA_ADVERTISED_LISTENERS takes precedence over this.
ENV KAFKA_ADVERTISED_HOST_NAME=localhost
USER millrace
VOLUME /var/lib/millrace
EXPOSE 9092
ENTRYPOINT ["millrace"]
CMD ["serve", "/etc/millrace/server.properties"]
