"""Finds the packages. `widgets/` and `magics/` install inside `kaio_nb`, so that a learner's own
`widgets.py` cannot shadow them; pyproject.toml has no way to discover such a layout."""

from setuptools import Distribution, find_packages, setup

OUTSIDE = ["widgets", "magics"]


class WithDataFiles(Distribution):
    """An editable install asks `has_data`, which setuptools lacks, before it copies data files."""

    has_data = Distribution.has_data_files


setup(
    distclass=WithDataFiles,
    packages=[
        *find_packages(include=["kaio_nb*"]),
        *(f"kaio_nb.{name}" for name in find_packages(include=[f"{top}*" for top in OUTSIDE])),
    ],
    package_dir={"kaio_nb": "kaio_nb"} | {f"kaio_nb.{top}": top for top in OUTSIDE},
)
