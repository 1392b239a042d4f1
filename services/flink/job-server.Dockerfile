FROM maven:3.9-eclipse-temurin-17 AS build
COPY services/flink/pom.xml /build/pom.xml
RUN mvn -B -q -f /build/pom.xml package

FROM eclipse-temurin:17-jre
COPY --from=build /build/target/job-server.jar /opt/job-server.jar
# The user of Flink's own image, with which it shares the artifact folder.
RUN install -d -o 9999 -g 9999 /tmp/beam-artifact-staging
USER 9999:9999
ENTRYPOINT ["java", "-jar", "/opt/job-server.jar"]
