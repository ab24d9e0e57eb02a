"""Class paths from Maven coordinates, compiled sources, and the command line of a JVM."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from testbed.programs import build_once, require, run

# For short runs. A measurement must pass flags of its own: these switch the optimiser off.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xmx1g",
    # Apache's servers would spend most of their start on making RSA keys for a test certificate.
    "-Dtls.server.mode=disabled",
)

_OPENED_PACKAGES = ("java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc", "java.lang")
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>gantry</groupId><artifactId>testbed</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>
"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)


def classpath(*coordinates: str) -> list[Path]:
    """Return the jars of these "group:artifact:version" and of all that they need to run."""
    pom = _POM.format("".join(_DEPENDENCY.format(*each.split(":")) for each in coordinates))

    def download(folder: Path) -> None:
        (folder / "pom.xml").write_text(pom)
        options = ["-DoutputDirectory=.", "-DincludeScope=runtime", "-Dmdep.prependGroupId=true"]
        run([require("mvn"), "--batch-mode", "--quiet", _COPY_DEPENDENCIES, *options], cwd=folder)

    return sorted(build_once("maven", [pom], download).glob("*.jar"))


def compile_java(sources: Iterable[Path], jars: Sequence[Path]) -> list[Path]:
    """Compile source files against `jars`, and return the class path that runs them."""
    files = sorted(sources)

    def build(folder: Path) -> None:
        options = ["-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-proc:none", "-parameters"]
        run([require("javac"), *options, "-cp", _joined(jars), "-d", folder, *files])

    return [build_once("classes", [_joined(jars), *files], build), *jars]


def java_command(
    jars: Sequence[Path], main_class: str, home: Path, flags: Sequence[str] = QUICK_JVM
) -> list[str]:
    """Return the command that runs `main_class`, with its logs and other litter under `home`."""
    home.mkdir(parents=True, exist_ok=True)
    return [
        require("java"),
        *flags,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        "-Dfile.encoding=UTF-8",
        f"-Duser.home={home}",
        f"-Djava.io.tmpdir={home}",
        f"-Drocketmq.home.dir={home}",
        "-cp",
        _joined(jars),
        main_class,
    ]


def _joined(jars: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, jars))
