"""For tools that look for this file. The package is described in pyproject.toml, and colcon uses CMakeLists.txt."""

from setuptools import setup

setup()
