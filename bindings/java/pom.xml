<?xml version="1.0" encoding="UTF-8"?>
<!-- Describes the jar that ./build makes. It has no dependencies. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>quorlock</groupId>
  <artifactId>quorlock</artifactId>
  <version>0.2.0</version>
  <name>quorlock</name>
  <description>Fair, fenced distributed locks from a quorlock cluster</description>
  <licenses>
    <license><name>MIT</name></license>
    <license><name>Apache-2.0</name></license>
  </licenses>
  <properties>
    <maven.compiler.release>17</maven.compiler.release>
  </properties>
</project>
