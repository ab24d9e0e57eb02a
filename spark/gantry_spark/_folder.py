"""Files under one root, on any file system that Hadoop knows. It runs on the driver."""

from typing import Any

from pyspark.sql import SparkSession

from gantry_spark.errors import GantrySparkError, PlanningError


class Folder:
    def __init__(self, spark: SparkSession, root: str) -> None:
        jvm: Any = spark._jvm
        self._new_path = jvm.org.apache.hadoop.fs.Path
        given = self._new_path(root)
        self._files = given.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        self._root = self._files.makeQualified(given)
        if any(character in self.url() for character in "*?[]{}\\"):
            raise PlanningError(f"Spark would take {root!r} for a pattern. Avoid * ? [ ] {{ }} \\.")

    def _path(self, name: str) -> Any:
        return self._new_path(self._root, name) if name else self._root

    def url(self, name: str = "") -> str:
        return str(self._path(name).toString())

    def exists(self, name: str) -> bool:
        return bool(self._files.exists(self._path(name)))

    def delete(self, name: str) -> None:
        self._files.delete(self._path(name), True)

    def read(self, name: str) -> str:
        stream = self._files.open(self._path(name))
        try:
            return bytes(stream.readAllBytes()).decode()
        finally:
            stream.close()

    def write(self, name: str, text: str) -> None:
        """The file appears whole or not at all."""
        stream = self._files.create(self._path(f"{name}.new"), True)
        try:
            stream.write(text.encode())
        finally:
            stream.close()
        self.move(f"{name}.new", name)

    def move(self, name: str, target: str) -> None:
        # An object store moves by copying, and may have been stopped before it deleted.
        self.delete(target)
        self._files.mkdirs(self._path(target).getParent())
        if not self._files.rename(self._path(name), self._path(target)):
            raise GantrySparkError(f"Could not move {self.url(name)} to {self.url(target)}.")

    def glob(self, name: str, pattern: str) -> list[str]:
        """Return what matches under `name`, relative to it."""
        found = self._files.globStatus(self._new_path(self._path(name), pattern)) or ()
        depth = pattern.count("/") + 1
        return ["/".join(each.getPath().toString().split("/")[-depth:]) for each in found]
