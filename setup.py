"""Finds the packages. `widgets/` and `magics/` install inside `kaio_nb`, so that a learner's own
`widgets.py` cannot shadow them; pyproject.toml has no way to discover such a layout."""

from setuptools import find_packages, setup

OUTSIDE = ["widgets", "magics"]

setup(
    packages=[
        *find_packages(include=["kaio_nb*"]),
        *(f"kaio_nb.{name}" for name in find_packages(include=[f"{top}*" for top in OUTSIDE])),
    ],
    package_dir={"kaio_nb": "kaio_nb"} | {f"kaio_nb.{top}": top for top in OUTSIDE},
)
