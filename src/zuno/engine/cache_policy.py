"""When it pays to keep a prompt cache alive, and by which means. These are pure functions of the model's prices."""

from msgspec import Struct, structs

from zuno.config.schema import CacheConfig
from zuno.core.messages import Usage
from zuno.core.models import Model, Route
from zuno.providers.caching import FIVE_MINUTES, HOUR, cache_terms

HOUR_WRITE_FACTOR = 2  # times the price of input
WARM_AT = 0.9  # of the lifetime
LEAST_SAVING = 0.01  # dollars; less is worth neither a request nor a wait
USUAL_WARMINGS = 6  # in the pauses of a session, for each token that it writes


class Warming(Struct, frozen=True):
    """How a cached prefix is kept alive through one wait."""

    interval: float  # seconds from the start of one request to the next
    cost: float  # dollars for one warming request
    miss: float  # dollars that the next request would cost more if the prefix had expired
    most_for_user: int  # requests while the agent waits for the user, who may never come back

    def allows(self, made: int, *, for_user: bool) -> bool:
        """Return whether to make another request after `made`. Together they never cost more than the miss."""
        return (made + 1) * self.cost <= self.miss and (not for_user or made < self.most_for_user)


def plan_warming(route: Route, tokens: int, settings: CacheConfig) -> Warming | None:
    """Return how to warm a cached prefix of `tokens`, or None if that is off, impossible or not worth it."""
    terms = cache_terms(route)
    miss = miss_cost(route.model, tokens)
    if not settings.warm or terms is None or not terms.can_warm or miss < LEAST_SAVING:
        return None
    interval = terms.lifetime * WARM_AT
    cost = route.model.cost(Usage(cache_read=tokens, output=1)) or 0.0
    return Warming(interval, cost, miss, int(settings.idle_minutes * 60 // interval))


def is_worth_sharing(route: Route, tokens: int) -> bool:
    """Return whether a child should wait for a sibling to cache the `tokens` that they share."""
    return cache_terms(route) is not None and miss_cost(route.model, tokens) >= LEAST_SAVING


def miss_cost(model: Model, tokens: int) -> float:
    """Return the dollars that it costs more to write `tokens` to the cache than to read them."""
    return (model.cost(Usage(cache_write=tokens)) or 0.0) - (model.cost(Usage(cache_read=tokens)) or 0.0)


def with_lifetime(route: Route, settings: CacheConfig, *, idle: float, had_hour: bool) -> Route:
    """Return the route for the next request: the same, or one that caches for an hour, at that price.

    `idle` is the seconds since the session's cache was last used. The hour makes every write dearer, so a session takes
    it only once it has lost its cache in a pause that the hour would have bridged. It then keeps it (`had_hour`).
    """
    terms = cache_terms(route)
    if terms is None or not terms.offers_hour or settings.lifetime == "5m":
        return route
    if settings.lifetime == "auto":
        is_warmed = settings.warm and terms.can_warm and _favours_warming(route.model)
        if is_warmed or not (had_hour or FIVE_MINUTES < idle <= HOUR):
            return route
    prices = tuple(
        (floor, structs.replace(price, cache_write=price.input * HOUR_WRITE_FACTOR))
        for floor, price in route.model.prices
    )
    return structs.replace(route, model=structs.replace(route.model, prices=prices), cache="hour")


def _favours_warming(model: Model) -> bool:
    """Return whether the usual warmings cost less than the hour's surcharge. Without prices, nothing is bought."""
    if not model.prices:
        return True
    price = model.prices[0][1]
    surcharge = price.of(Usage(input=HOUR_WRITE_FACTOR)) - price.of(Usage(cache_write=1))
    return price.of(Usage(cache_read=USUAL_WARMINGS)) <= surcharge
