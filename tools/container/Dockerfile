# Untested: no container engine has run this.
# From the top of the checkout: docker build -f tools/container/Dockerfile -t millrace .
FROM debian:12 AS build
COPY . /source
RUN /source/tools/package /package

FROM debian:12-slim
RUN --mount=from=build,source=/package,target=/package \
    apt-get update && \
    apt-get install --yes --no-install-recommends /package/millrace_*.deb && \
    rm -rf /var/lib/apt/lists/*
USER millrace
VOLUME /var/lib/millrace
EXPOSE 9092
ENTRYPOINT ["millrace"]
CMD ["serve", "/etc/millrace/server.properties", \
     "--override", "listeners=PLAINTEXT://0.0.0.0:9092", \
     "--override", "advertised.listeners=PLAINTEXT://localhost:9092"]
