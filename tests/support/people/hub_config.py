"""JupyterHub's config, which it runs inside the sandbox."""

import os

from jupyterhub.proxy import Proxy


class NoProxy(Proxy):
    """Tests talk to each person's server at its own port."""

    should_start = False

    async def add_route(self, routespec, target, data):
        pass

    async def delete_route(self, routespec):
        pass

    async def get_all_routes(self):
        return {}


c = get_config()  # noqa: F821
c.JupyterHub.proxy_class = NoProxy
c.JupyterHub.spawner_class = "localprocess"
c.JupyterHub.db_url = "sqlite:///:memory:"
c.JupyterHub.services = [{"name": "tests", "api_token": os.environ["HUB_TOKEN"]}]
c.JupyterHub.load_roles = [
    {"name": "tests", "services": ["tests"], "scopes": ["admin:users", "admin:servers", "tokens"]}
]
c.Authenticator.allow_all = True
c.Spawner.cmd = [os.environ["HUB_PYTHON"], "-m", "jupyterhub.singleuser"]
c.Spawner.env_keep = ["PATH", "PYTHONPATH", "GPUWARDEN_SIM"]
c.Spawner.pre_spawn_hook = lambda spawner: setattr(spawner, "port", spawner.user_options["port"])
