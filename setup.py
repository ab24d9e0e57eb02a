"""Compiles every .pyx file; all other packaging is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

sources = sorted(Path().glob("*/gantry_*/**/*.pyx"))

setup(
    ext_modules=cythonize(
        [Extension(".".join(path.with_suffix("").parts[1:]), [str(path)]) for path in sources],
        build_dir="build/cython",
        include_path=sorted({path.parts[0] for path in sources}),
        compiler_directives={"language_level": 3, "cdivision": True},
    )
)
