"""A suffix automaton, which counts all n-grams of a text in one pass."""

from collections.abc import Sequence


class SuffixAutomaton:
    """A state represents the n-grams with the same end positions. `link` is its suffix link."""

    def __init__(self, words: Sequence[str | None]) -> None:
        self.link = [-1]
        self.max_length = [0]
        self.first_end = [-1]
        self.prefixes: list[int] = []
        self._transitions: list[dict[str | None, int]] = [{}]
        for word in words:
            self._extend(word)

    def count_occurrences(self) -> list[int]:
        counts = [0] * len(self.link)
        for state in self.prefixes:
            counts[state] = 1
        for state in sorted(range(1, len(counts)), key=self.max_length.__getitem__, reverse=True):
            counts[self.link[state]] += counts[state]
        return counts

    def _extend(self, word: str | None) -> None:
        link, transitions = self.link, self._transitions
        state = self.prefixes[-1] if self.prefixes else 0
        new_state = self._add_state(0, len(self.prefixes) + 1, len(self.prefixes), {})
        self.prefixes.append(new_state)
        while state >= 0 and word not in transitions[state]:
            transitions[state][word] = new_state
            state = link[state]
        if state < 0:
            return
        target = transitions[state][word]
        if self.max_length[target] == self.max_length[state] + 1:
            link[new_state] = target
            return
        # Only the shorter n-grams of `target` also end here, so they move to a clone.
        length = self.max_length[state] + 1
        clone = self._add_state(link[target], length, self.first_end[target], dict(transitions[target]))
        link[target] = link[new_state] = clone
        while state >= 0 and transitions[state][word] == target:
            transitions[state][word] = clone
            state = link[state]

    def _add_state(self, link: int, max_length: int, first_end: int, transitions: dict[str | None, int]) -> int:
        self.link.append(link)
        self.max_length.append(max_length)
        self.first_end.append(first_end)
        self._transitions.append(transitions)
        return len(self.link) - 1
