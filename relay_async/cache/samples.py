"""Numbers the repeats of a sampled request, so that the n-th gets the n-th stored sample."""

from heapq import heappop, heappush


class Samples:
    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        self._returned: dict[str, list[int]] = {}

    def take(self, key: str) -> int:
        if returned := self._returned.get(key):
            number = heappop(returned)
            if not returned:
                del self._returned[key]
            return number
        number = self._taken.get(key, 0)
        self._taken[key] = number + 1
        return number

    def give_back(self, key: str, number: int) -> None:
        heappush(self._returned.setdefault(key, []), number)

    def upcoming(self, key: str) -> int:
        returned = self._returned.get(key)
        return returned[0] if returned else self._taken.get(key, 0)

    def take_back_latest(self, key: str) -> int:
        """Gives back the highest number in use, and returns it. With none in use, that is 0."""
        returned = self._returned.get(key, ())
        for number in reversed(range(self._taken.get(key, 0))):
            if number not in returned:
                self.give_back(key, number)
                return number
        return 0
