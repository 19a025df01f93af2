"""bean:NAME calls a Python function or object, as the `bean` step does."""

from typing import Annotated

from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Processor, beans


class BeanOptions(Options, frozen=True):
    method: Annotated[str | None, "The method, if the bean has several."] = None


def produce(endpoint: Endpoint) -> Processor:
    # By declared name only: a URI may come from a message, which must not get to import a module.
    bean = beans.find(f"#bean:{endpoint.required_path('bean:NAME')}", endpoint.engine, endpoint.folder)
    return beans.caller(beans.method_of(bean, endpoint.options(BeanOptions).method))


component = Component(producer=produce, path="beanName", options=BeanOptions)
