FROM maven:3.9-eclipse-temurin-17 AS build
WORKDIR /src
COPY pom.xml .
COPY src src
RUN mvn --batch-mode package

# Any image with `java` on its PATH will do.
FROM eclipse-temurin:17-jre
WORKDIR /app
COPY --from=build /src/target/word-count.jar .
COPY weir.txt .
