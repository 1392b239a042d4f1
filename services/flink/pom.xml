<?xml version="1.0" encoding="UTF-8"?>
<!-- Assembles Beam's Flink job server, with Flink 1.20 inside, from Beam's runner artifact. The result takes the place
     of beam-runners-flink-1.20-job-server, less the Java I/O connectors that molbeam does not use. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>molbeam</groupId>
  <artifactId>job-server</artifactId>
  <version>1</version>
  <properties>
    <!-- Must equal apache-beam in constraints.txt. -->
    <beam.version>2.77.0</beam.version>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <output>${project.basedir}/target</output>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>
  <build>
    <directory>${output}</directory>
    <finalName>job-server</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
        <version>3.6.0</version>
        <executions>
          <execution>
            <phase>package</phase>
            <goals><goal>shade</goal></goals>
            <configuration>
              <createDependencyReducedPom>false</createDependencyReducedPom>
              <filters>
                <filter>
                  <artifact>*:*</artifact>
                  <excludes>
                    <exclude>META-INF/*.SF</exclude>
                    <exclude>META-INF/*.DSA</exclude>
                    <exclude>META-INF/*.RSA</exclude>
                  </excludes>
                </filter>
              </filters>
              <transformers>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ServicesResourceTransformer"/>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ManifestResourceTransformer">
                  <mainClass>org.apache.beam.runners.flink.FlinkJobServerDriver</mainClass>
                  <manifestEntries>
                    <!-- Flink's serialisers reach into the JDK, which Java 17 allows only where asked. -->
                    <Add-Opens>java.base/java.lang java.base/java.lang.invoke java.base/java.util java.base/java.util.concurrent java.base/java.util.concurrent.atomic java.base/java.nio java.base/sun.nio.ch java.base/java.time</Add-Opens>
                  </manifestEntries>
                </transformer>
              </transformers>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
