"""A module that an environment imports only once it is running."""

CALLS = [0]


class Tally:
    total = 0

    def add(self, number):
        CALLS[0] += 1
        self.total += number
        return self.total + CALLS[0]
