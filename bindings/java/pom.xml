<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>org.liboptim</groupId>
  <artifactId>liboptim</artifactId>
  <version>0.2.0</version>
  <name>liboptim</name>
  <description>The optimizer step of neural-network training</description>

  <properties>
    <!-- Where CMake left SWIG's classes and the JNI library. Its target optim_jar runs this file. -->
    <cmake.dir>${repository.dir}/build/dev/bindings/java</cmake.dir>
    <repository.dir>${project.basedir}/../..</repository.dir>
    <jar.file>${project.build.directory}/${project.build.finalName}.jar</jar.file>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <project.build.outputTimestamp>2000-01-01T00:00:00Z</project.build.outputTimestamp>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.14.5</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${cmake.dir}/target</directory>
    <resources>
      <resource>
        <directory>${cmake.dir}/resources</directory>
      </resource>
    </resources>

    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>

      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all</arg>
            <arg>-Werror</arg>
          </compilerArgs>
          <proc>none</proc>
        </configuration>
        <executions>
          <execution>
            <id>default-compile</id>
            <configuration>
              <compileSourceRoots>
                <root>${project.build.sourceDirectory}</root>
                <root>${cmake.dir}/generated</root>
              </compileSourceRoots>
            </configuration>
          </execution>
          <execution>
            <id>default-testCompile</id>
            <configuration>
              <!-- The example and the benchmark are here to be linted. -->
              <compileSourceRoots>
                <root>${repository.dir}/tests/java</root>
                <root>${repository.dir}/examples/java</root>
                <root>${project.basedir}/benchmark</root>
              </compileSourceRoots>
            </configuration>
          </execution>
        </executions>
      </plugin>

      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.4</version>
        <configuration>
          <!-- The tests get the jar, as a user does. -->
          <classesDirectory>${jar.file}</classesDirectory>
          <failIfNoTests>true</failIfNoTests>
          <workingDirectory>${project.build.directory}</workingDirectory>
          <!-- ctest reads the JNI checker's warnings, and the log of native methods called. -->
          <argLine>
            -Xcheck:jni -XX:+DisplayVMOutputToStderr -Xlog:jni+resolve=debug:file=jni.log::filecount=0
          </argLine>
          <systemPropertyVariables>
            <jar.file>${jar.file}</jar.file>
            <repository.dir>${repository.dir}</repository.dir>
          </systemPropertyVariables>
          <environmentVariables>
            <LC_ALL>C.UTF-8</LC_ALL>
          </environmentVariables>
        </configuration>
      </plugin>

      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
        <configuration>
          <forceCreation>true</forceCreation>
          <archive>
            <manifest>
              <addDefaultImplementationEntries>true</addDefaultImplementationEntries>
            </manifest>
            <manifestEntries>
              <Automatic-Module-Name>org.liboptim</Automatic-Module-Name>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
