"""The judge and the simulated user, as the site profile gives them."""

from nelcraft.assemble.inputs import Inputs
from nelcraft.assemble.site import Site
from nelcraft.catalog.benchmarks import SecondModel
from nelcraft.config.plain_values import CHAT_ROUTE


def second_model(role: SecondModel, site: Site, inputs: Inputs) -> tuple[str, str]:
    """Its address and name. Where the profile says nothing about the simulator, the judge's settings apply."""
    own_address = role == "user" and site.get("user_simulator.url")
    url_key = "user_simulator.url" if own_address else "judge.url"
    url = inputs.url(url_key, site.get(url_key)).removesuffix(CHAT_ROUTE)
    if own_address or (role == "user" and site.get("user_simulator.model")):
        return url, inputs.name("user_simulator.model", site.get("user_simulator.model"))
    if name := site.get("judge.suite_model"):
        return url, inputs.name("judge.suite_model", name)
    panel = site.get("judge.models")
    return url, inputs.name("judge.models", next(iter(panel), None) if isinstance(panel, list) else panel)
