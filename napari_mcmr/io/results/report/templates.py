"""The HTML templates. Whatever is put into them stays text."""

from typing import Any

import jinja2


def render(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("napari_mcmr", "io/results/report"), autoescape=True
    )
    return environment.get_template(name).render(**values)
