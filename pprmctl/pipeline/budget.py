"""Keeps a run within a budget of generated tokens, and spends it on the units that come first in the input.

A request starts only if its replies would fit at full length, and what they leave unused is given back. So the bound
holds with any number in flight, and no reply is shortened. A request must also leave what the unfinished units before
its own are likely to need. Far from the end that holds nothing back. Near it, fewer and fewer units are at work, and
the run finishes those that it has begun.

The default limit of a reply is far above what most need, and setting all of it aside would leave few in flight. Such a
request may get an allowance instead. A reply that reaches its allowance must be asked for again, at full length.
"""

import asyncio
import bisect
import contextlib
import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field

from pprmctl.pipeline.ledger import History, Ledger

# Until units have finished, each is taken to need this many requests at full length, as a tree search may.
_REQUESTS_EXPECTED = 64
# The turn of a request that may serve several units, and so cannot wait for any of them.
_AT_ONCE = -1
# The most tokens in a reply unless the user sets a limit. It is there for models that never stop: the longest of 89
# right answers by four reasoning models on MATH has 27,340.
REPLY_TOKENS = 65_536
_LEAST_ALLOWANCE = 1024
# An allowance is twice the longest reply so far, once there have been this many.
_REPLIES_TO_JUDGE_BY = 16


def is_only_a_bound(max_tokens: int) -> bool:
    """Says whether a limit is the default one, or what is left of it, and so says nothing of the replies' length."""
    return max_tokens > REPLY_TOKENS // 2


def least_room(max_tokens: int) -> int:
    """Returns the tokens that a budget must have left for a reply with this limit to begin."""
    return _LEAST_ALLOWANCE if is_only_a_bound(max_tokens) else max_tokens


class OutOfTokensError(Exception):
    """The run's budget is spent, so the unit that asks is left undone. Only the pipeline may catch it."""


@dataclass
class _Account:
    """One unit's tokens: those that it has spent, and those of its requests that are waiting or in flight."""

    budget: "Budget"
    position: int
    asks_once: bool
    loop: asyncio.AbstractEventLoop
    spent: int
    pending: dict[tuple[int, int], int] = field(default_factory=dict)
    is_open: bool = True


@dataclass(order=True)
class Claim:
    """A request's share of the budget. Whoever holds it sets `used` to the tokens that were generated."""

    turn: tuple[int, int]
    replies: int = field(compare=False)
    # The tokens that each reply may take. If the claim `takes_allowance`, the budget may lower it before it starts.
    each: int = field(compare=False)
    takes_allowance: bool = field(default=False, compare=False)
    used: int = field(default=0, compare=False)
    # The lengths of the replies that ended by themselves, which the holder also sets.
    lengths: Sequence[int] = field(default=(), compare=False)
    is_held: bool = field(default=False, compare=False)
    is_over: bool = field(default=False, compare=False)
    # True once the request may start, and False if it never may.
    answer: Future[bool] = field(default_factory=Future, compare=False)

    @property
    def tokens(self) -> int:
        """The most that the request may generate."""
        return self.replies * self.each


class _Forecast:
    """What unfinished units will need, judged by those that finished. The cheap ones finish first, and must not set it.

    So a unit counts only once all before it do. And it is weighed by its cost, since a costly unit is longer at work.
    """

    def __init__(self) -> None:
        self._units = self._sum = self._sum_of_squares = 0
        self.largest_request = self.largest_unit = 0
        self._replies = self._longest_reply = 0

    @property
    def allowance(self) -> float:
        """The tokens that a reply is very unlikely to exceed."""
        return self._likely_limit if self._replies >= _REPLIES_TO_JUDGE_BY else math.inf

    @property
    def _likely_limit(self) -> int:
        return max(2 * self._longest_reply, _LEAST_ALLOWANCE)

    def likely_tokens(self, claim: Claim) -> int:
        """Returns the size of a request for the forecast, which a mere bound would make far too large."""
        return claim.replies * (
            min(claim.each, self._likely_limit) if is_only_a_bound(claim.each) or claim.takes_allowance else claim.each
        )

    def add_replies(self, lengths: Sequence[int]) -> None:
        self._replies += len(lengths)
        self._longest_reply = max([self._longest_reply, *lengths])

    def add(self, tokens: int) -> None:
        self._units += tokens > 0
        self._sum += tokens
        self._sum_of_squares += tokens**2
        self.largest_unit = max(self.largest_unit, tokens)

    def of(self, units: int) -> float:
        """Returns the tokens to keep for this many units, of which one may cost twice as much as any so far."""
        if not (units and self.largest_request):
            return math.inf if units else 0
        guess = max(_REQUESTS_EXPECTED * self.largest_request, 2 * self.largest_unit)
        usual = (guess + self._units * self._sum_of_squares / max(self._sum, 1)) / (1 + self._units)
        return 2 * max(self.largest_unit, usual) + units * usual


class Budget:
    """The tokens that one run may generate. Without a `limit` it only keeps the `ledger`, if there is one."""

    def __init__(self, limit: int | None = None, ledger: Ledger | None = None) -> None:
        self.limit, self.ledger = math.inf if limit is None else limit, ledger
        self.history = ledger.history() if ledger and limit is not None else History()
        self.spent = self.spent_before = self.history.tokens.total()
        self._held = 0
        # Once the budget is spent, the least that would have let the run go on.
        self.needed = self.history.needed
        self._lock, self._arrivals, self._forecast = threading.Lock(), itertools.count(), _Forecast()
        self._waiting: list[Claim] = []
        self._unfinished: list[int] = []
        self._not_forecast: deque[_Account] = deque()

    @property
    def is_spent(self) -> bool:
        """Whether the run has met a request that it cannot afford. It then starts no other."""
        return self.needed > self.limit

    def note(self, *entry: str | int) -> None:
        """Adds a line to the ledger, if there is one."""
        if self.ledger:
            self.ledger.note(*entry)

    @contextlib.contextmanager
    def account(self, position: int, *, asks_once: bool) -> Iterator[None]:
        """Charges to this unit whatever the coroutine generates inside the block. Units must come in their order."""
        earlier = self.history.tokens
        with self._lock:
            for finished in [] if self._not_forecast else [each for each in earlier if each < position]:
                self._forecast.add(earlier.pop(finished))
            account = _Account(self, position, asks_once, asyncio.get_running_loop(), earlier.pop(position, 0))
            bisect.insort(self._unfinished, position)
            self._not_forecast.append(account)
        token = _current.set(account)
        try:
            yield
        finally:
            _current.reset(token)
            with self._lock:
                account.is_open = False
                del self._unfinished[bisect.bisect_left(self._unfinished, position)]
                while self._not_forecast and not self._not_forecast[0].is_open:
                    self._forecast.add(self._not_forecast.popleft().spent)
                self._grant(asks_once)

    def _each_reply(self, claim: Claim, *, is_alone: bool) -> int:
        """A request that has nothing to wait for may try with whatever is left."""
        if not claim.takes_allowance or self.limit == math.inf:
            return claim.each
        share = max((self.limit - self.spent) // claim.replies, _LEAST_ALLOWANCE) if is_alone else math.inf
        return int(min(claim.each, self._forecast.allowance, share))

    def _grant(self, asks_once: bool) -> None:
        """Answers the waiting claims in their turn, up to the first that has to wait on."""
        while self._waiting:
            claim = self._waiting[0]
            if not (claim.is_over or self.is_spent):
                before = bisect.bisect_left(self._unfinished, claim.turn[0])
                kept = 0 if asks_once else self._forecast.of(before)
                each = self._each_reply(claim, is_alone=not (before or self._held))
                if self.spent + self._held + claim.replies * each + kept <= self.limit:
                    claim.is_held, claim.each = True, each
                    self._held += claim.tokens
                elif before or self._held:
                    return
                else:
                    self.needed = self.spent + claim.replies * each
            heapq.heappop(self._waiting).answer.set_result(claim.is_held)

    def claim(self, account: _Account, replies: int, each: int, *, takes_allowance: bool) -> Claim:
        """Queues a request for so many replies of up to `each` tokens."""
        # A rater that works on several units' solutions in one call does so on an event loop of its own.
        turn = account.position if asyncio.get_running_loop() is account.loop else _AT_ONCE
        with self._lock:
            claim, forecast = Claim((turn, next(self._arrivals)), replies, each, takes_allowance), self._forecast
            claim.answer.set_running_or_notify_cancel()  # so that a task which is cancelled leaves it to `settle`
            account.pending[claim.turn] = forecast.likely_tokens(claim)
            forecast.largest_request = max(forecast.largest_request, account.pending[claim.turn])
            forecast.largest_unit = max(forecast.largest_unit, account.spent + sum(account.pending.values()))
            heapq.heappush(self._waiting, claim)
            self._grant(account.asks_once)
        return claim

    def settle(self, account: _Account, claim: Claim) -> None:
        """Charges what a request used, and gives back the rest."""
        with self._lock:
            claim.is_over = True
            self._held -= claim.tokens if claim.is_held else 0
            self.spent += claim.used
            account.spent += claim.used
            del account.pending[claim.turn]
            self._forecast.add_replies(claim.lengths)
            self._grant(account.asks_once)
        if claim.used:
            self.note("tokens", account.position, claim.used)


_current: ContextVar[_Account | None] = ContextVar("account", default=None)


@contextlib.asynccontextmanager
async def spending(replies: int, each: int, *, takes_allowance: bool = False) -> AsyncIterator[Claim]:
    """Waits until the current unit may generate so many replies of `each` tokens, and holds their tokens.

    Raises `OutOfTokensError` if it never may. With `takes_allowance`, the claim may be for shorter replies.
    """
    if (account := _current.get()) is None:
        yield Claim((0, 0), replies, each)
        return
    claim = account.budget.claim(account, replies, each, takes_allowance=takes_allowance)
    try:
        if not (claim.answer.result() if claim.answer.done() else await asyncio.wrap_future(claim.answer)):
            raise OutOfTokensError
        yield claim
    finally:
        account.budget.settle(account, claim)
