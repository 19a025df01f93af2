"""idempotentConsumer: each key's steps run once."""

import asyncio
import hashlib
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine import beans
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.durable.claims import Claim, Hold, Keys, MemoryKeys, StoredKeys, redis_repositories
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import SagaSettings
from cameleer_llm.engine.values import to_text
from cameleer_llm.store.leases import patience

if TYPE_CHECKING:
    from cameleer_llm.engine.durable.redis_keys import RedisKeys

MAX_PLAIN_KEY_LENGTH = 200
LEASES_TO_WAIT = 2
"""For another process's key: one for a dead holder's lease to run out, and one for its saga to be undone."""


class IdempotentOptions(Options, frozen=True):
    id: Annotated[str | None, "Steps with one id share their keys in the store."] = None
    idempotent_repository: Annotated[str | None, "A bean. Without one, keys are kept in the store."] = None
    eager: Annotated[bool, "Claim the key first. If false, duplicates that overlap both run."] = True
    skip_duplicate: Annotated[bool, "If false, a duplicate runs too, with CamelDuplicateMessage set."] = True
    remove_on_failure: Annotated[bool, "Free the key if the exchange fails or is dead-lettered."] = True
    completion_eager: Annotated[bool, "Decide that when these steps end, not the exchange."] = False
    ttl: Annotated[Duration | None, "When a key in the store expires; by default never."] = None


def _steps_seen(engine: Engine) -> Counter[str]:
    return Counter()


def _in_redis(bean: beans.RedisRepository, engine: Engine) -> "RedisKeys":
    from cameleer_llm.engine.durable.redis_keys import RedisKeys

    if not (url := bean.url or engine.config.cache_url):
        raise ConfigError("The Redis repository needs a 'url', or a 'cache' in the config.")
    name, known = bean.repository_name, engine.shared(redis_repositories)
    if name not in known:
        lease = engine.properties.settings(SagaSettings).lease
        known[name] = RedisKeys(url, name, bean.expiry, lease, engine.store)
        engine.on_start(known[name].start)
        engine.on_stop(known[name].stop)
    if (known[name].url, known[name].ttl) != (url, bean.expiry):
        raise ConfigError(f"Two Redis repositories that differ have the repositoryName '{name}'.")
    return known[name]


def _repository(node: Node, options: IdempotentOptions, compiler: Compiler) -> Keys:
    engine = compiler.engine
    if name := options.idempotent_repository:
        bean = beans.find(name, engine, node.place.file.parent)
        if not isinstance(bean, MemoryKeys | beans.RedisRepository):
            raise ConfigError(f"The bean '{name}' is not an idempotent repository.")
        if isinstance(bean, MemoryKeys) and engine.workers.count > 1:
            raise ConfigError(
                f"With --workers, each would have its own '{name}', and repeat the others' work. "
                "Leave out 'idempotentRepository', so that keys go to the store."
            )
        if options.ttl:
            raise ConfigError("'ttl' is for keys in the store. A repository has 'cacheSize' or 'expiry'.")
        return bean if isinstance(bean, MemoryKeys) else _in_redis(bean, engine)
    seen = engine.shared(_steps_seen)
    seen[compiler.route_name] += not options.id
    name = options.id or f"{compiler.route_name}#{seen[compiler.route_name]}"
    return StoredKeys(engine.store, name, options.ttl, engine.properties.settings(SagaSettings).lease)


def _key(value: object) -> str:
    key = to_text(value)
    if not key:
        raise RouteError("CamelExchangeException", "The idempotentConsumer's key is missing.", status=400)
    is_plain = len(key) <= MAX_PLAIN_KEY_LENGTH and key.isprintable() and not key.startswith("sha256:")
    return key if is_plain else f"sha256:{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}"


@step("idempotentConsumer", IdempotentOptions, "steps", *EXPRESSION)
def idempotent_consumer(node: Node, options: IdempotentOptions, compiler: Compiler) -> Processor:
    """Runs its steps once for each key. A repeat skips them, and has the property CamelDuplicateMessage."""
    key_of, repository = compiler.expression(node), _repository(node, options, compiler)
    steps = compiler.pipeline(node.require("steps"))
    open_claims: dict[str, Claim] = {}

    async def settle(key: str, claim: Claim, failure: BaseException | None) -> None:
        if open_claims.get(key) is claim:
            del open_claims[key]
        # An exchange that was cancelled has not failed: what it did is unknown.
        has_failed = isinstance(failure, Exception) or claim.unit.dead_lettered
        is_free = has_failed and options.remove_on_failure and not claim.open_sagas
        if claim.hold:
            await (claim.hold.release() if is_free else claim.hold.keep())
        elif not is_free:
            await repository.claim(key)

    async def hold_unless_done(key: str, exchange: Exchange) -> Hold | None:
        """Another process that has the key may be dead, and this message the retry that must do its job."""
        clock, pauses = asyncio.get_running_loop().time, patience()
        deadline = clock() + LEASES_TO_WAIT * repository.lease
        is_nested = any(each.stored == repository.on_record(key, each.hold) for each in exchange.claims)
        while (hold := await repository.hold(key)) is None:
            if is_nested or key in open_claims or clock() > deadline or await repository.is_settled(key):
                break
            await asyncio.sleep(next(pauses))
        return hold

    async def acquire(key: str, exchange: Exchange) -> Claim | None:
        claim = open_claims.get(key)
        if claim and claim.unit is exchange.unit and claim.has_failed and not claim.open_sagas:
            claim.has_failed = False  # A redelivery is not a duplicate of itself.
            return claim
        exchange.unit.has_effects = True
        hold = await hold_unless_done(key, exchange) if options.eager else None
        is_duplicate = hold is None if options.eager else await repository.is_claimed(key)
        if is_duplicate:
            return None
        fresh = open_claims[key] = Claim(repository.on_record(key, hold), exchange.unit, hold)
        if not options.completion_eager:
            exchange.unit.at_end(lambda failure: settle(key, fresh, failure))
        return fresh

    async def run(exchange: Exchange) -> None:
        key = _key(await key_of(exchange))
        claim = await acquire(key, exchange)
        if claim is None:
            exchange.properties["CamelDuplicateMessage"] = True
            return None if options.skip_duplicate else await steps(exchange)
        exchange.properties.pop("CamelDuplicateMessage", None)
        outer, exchange.claims, failure = exchange.claims, (*exchange.claims, claim), None
        try:
            await steps(exchange)
            return await claim.hold.keep() if claim.hold else None  # On disk before anyone is answered.
        except BaseException as error:
            claim.has_failed, failure = True, error
            raise
        finally:
            exchange.claims = outer
            if options.completion_eager:
                await settle(key, claim, failure)

    return run
