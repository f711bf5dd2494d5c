"""The gateway's tests of each pair of eras, again with HTTP on either side or both."""

import itertools

import pytest
import test_gateway_protocol as over_stdio
from support import SCRIPTED
from support.policies import OPEN, server
from support.remote import HttpWire
from support.wire import Wire

ERAS = ["legacy", "modern"]
TRANSPORTS = [("http", "stdio"), ("stdio", "http"), ("http", "http")]
ROUTES = [(c, a, s, b) for c, s, (a, b) in itertools.product(ERAS, ERAS, TRANSPORTS)]

globals().update(
    (name, test)
    for name, test in vars(over_stdio).items()
    if name.startswith("test_") and "across" in test.__code__.co_varnames
)


@pytest.fixture(params=ROUTES, ids=lambda route: "{}-{}-to-{}-{}".format(*route))
def across(request, project, gateway, bridge):
    client_era, near, server_era, far = request.param

    def connect(policy=OPEN, **options):
        if far == "http":
            policy += server(url=bridge(server_era).url)
        else:
            policy += server(command=[*SCRIPTED, server_era])
        if near == "stdio":
            return Wire(project, project.policy(policy), client_era, **options)
        wire = HttpWire(project, gateway(policy, "--no-auth").port, client_era, **options)
        wire.tools()
        return wire

    return connect
