# Apache's own Flink distribution, behind the user, settings and commands of its image. For tests only.
FROM docker.io/library/eclipse-temurin:17-jre
RUN pip install -q --no-cache-dir --no-deps --target /tmp/packages apache-flink==1.20.3 apache-flink-libraries==1.20.3 \
    && mv /tmp/packages/pyflink /opt/flink && rm /opt/flink/conf/config.yaml && mkdir -p /opt/flink/log \
    && printf '%s\n' 'jobmanager.memory.process.size: 1600m' 'taskmanager.memory.process.size: 1728m' \
        'blob.server.port: 6124' 'rest.address: 0.0.0.0' \
        "env.java.opts.all: $(printf -- '--add-opens=java.base/%s=ALL-UNNAMED ' java.lang java.net java.io java.nio sun.nio.ch java.lang.reflect java.text java.time java.util java.util.concurrent java.util.concurrent.atomic java.util.concurrent.locks)" \
        > /opt/flink/conf/flink-conf.yaml \
    && useradd --system --uid 9999 --user-group --home-dir /opt/flink flink && groupmod -g 9999 flink \
    && chmod +x /opt/flink/bin/*.sh && chown -R flink:flink /opt/flink \
    && printf '%s\n' '#!/bin/bash' 'echo "$FLINK_PROPERTIES" >> /opt/flink/conf/flink-conf.yaml' \
        '[ $UID != 0 ] || as_flink="setpriv --reuid=9999 --regid=9999 --clear-groups"' \
        'exec $as_flink "/opt/flink/bin/$1.sh" start-foreground' > /docker-entrypoint.sh \
    && chmod +x /docker-entrypoint.sh
WORKDIR /opt/flink
ENTRYPOINT ["/docker-entrypoint.sh"]
