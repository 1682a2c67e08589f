from contextlib import ExitStack

import pytest

from infosys.sources.feeds.pull import PullFeed
from infosys.sources.spec import SourceError, SourceErrorCode, build_ldif_output
from tests.sources.fake_node import FakeNode


@pytest.fixture
def make_node(caplog):
    """Creates FakeNodes, which are not started, and checks that none has logged an exception."""
    nodes = []

    def create_node(**settings):
        nodes.append(FakeNode(**settings))
        return nodes[-1]

    yield create_node
    for node in nodes:
        node.stop()
    assert not [record.exc_text for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def fake_node(make_node):
    return make_node().start()


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def servers(monkeypatch):
    """The LDIF that each listed host returns, with the DNs of the local tree. A host that is absent is down."""
    ldif_by_host = {}

    async def run_pull(feed, context, sink):
        await context.scheduler.wait_for_slice()
        text = ldif_by_host.get(feed.server.url.host)
        if text is None:
            raise SourceError("cannot connect", code=SourceErrorCode.CONNECTION_FAILED)
        await sink.publish_output(build_ldif_output(text.encode()))

    monkeypatch.setattr(PullFeed, "run", run_pull)
    return ldif_by_host
