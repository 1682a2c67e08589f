"""Keeps the queue list, the overview's totals and the matchmaker's candidates current on a node that serves HTTP.

All three are cached by site, so a request finds them built, apart from the sites that have just changed.
"""

import logging
import math
from importlib import import_module

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from infosys.directory.view import View
from infosys.server.context import ServerContext
from infosys.server.http.changes import get_change_notifier
from infosys.steps import Steps

log = logging.getLogger(__name__)

# After a change, wait until the tree has been unchanged for one interval, so that a refresh of many sources is not
# slowed down. A busy top is never unchanged for that long, so the number of intervals is limited.
_DEBOUNCE_SECONDS = 1
_MAX_DEBOUNCE_INTERVALS = 5
_QUEUE_FILTER = "(|(objectClass=GlueCE)(objectClass=GLUE2ComputingShare))"
_CLIENT_KEY = "precompute"
# Libraries come before the modules that use them, so that each step is short.
_FRONT_END_MODULES = (
    "twisted.web.http",
    "jinja2",
    "lxml.etree",
    "infosys.glue.compute",
    "infosys.broker",
    "infosys.server.http.channel",
    "infosys.server.http.api",
    "infosys.server.web",
)


def start_precomputing(context: ServerContext) -> None:
    """Precompute for anonymous callers until the node of `context` stops. Without access rules, all callers gain."""
    running = Deferred.fromCoroutine(_precompute_continuously(context))
    context.add_stop_callback(running.cancel)


async def _precompute_continuously(context: ServerContext) -> None:
    tree = context.directory.tree
    try:
        known_version = -1
        while True:
            await get_change_notifier(context).wait_for_change(known_version, math.inf)
            for _ in range(_MAX_DEBOUNCE_INTERVALS):
                known_version = tree.version
                await deferLater(context.reactor, _DEBOUNCE_SECONDS)
                if tree.version == known_version:
                    break
            known_version = tree.version
            await _precompute_once(context)
    except CancelledError:
        pass
    except Exception:
        log.exception("internal error while precomputing the queue list; requests will now build it themselves")


async def _precompute_once(context: ServerContext) -> None:
    view = context.directory.view()
    queues = await context.scheduler.run_steps(view.search_text(filter_text=_QUEUE_FILTER), _CLIENT_KEY)
    if not queues.nodes:
        return  # a node without queues, such as the GRIS of one host, stays small
    await context.scheduler.run_steps(_load_front_ends(), _CLIENT_KEY)
    await context.scheduler.run_steps(_fill_caches(view, context.reactor.seconds()), _CLIENT_KEY)


def _load_front_ends() -> Steps[None]:
    """Import the handlers and compile the templates.

    This must not run in a thread: a request imports the same packages, and could get a partly initialized module.
    """
    for module_name in _FRONT_END_MODULES:
        import_module(module_name)
        yield
    from infosys.server.web.rendering import compile_templates

    yield from compile_templates()


def _fill_caches(view: View, now: float) -> Steps[None]:
    from infosys.broker import candidates
    from infosys.glue.queue_record import QueueQuery
    from infosys.server.http.queues import build_queue_listing
    from infosys.server.web.totals import compute_grid_totals

    yield from build_queue_listing(view, QueueQuery(), now)
    yield from compute_grid_totals(view, now)
    yield from candidates(view)
