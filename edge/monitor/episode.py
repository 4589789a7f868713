"""An alarm with an off-delay, so that a condition which comes and goes makes one episode."""

import numpy as np

# Below this score the plant counts as calm.
CALM = 0.8
# An episode ends after a calm half as long as itself, but within these numbers of frames...
SHORTEST_DELAY, USUAL_DELAY = 4, 24
# ...or this share of a long one: a quiet hour does not end a month of drift.
DELAY_SHARE = 1 / 32


def advance(episode: np.ndarray, alarming: bool, calm: bool) -> bool:
    """Whether the episode is open after this frame.

    `episode` holds the frames since its start (0 if none is open) and the calm frames in a row.

    >>> episode = np.zeros(2)
    >>> [int(advance(episode, score > 1, score < CALM)) for score in (0.9, 2, 0.9, 0, 0, 0, 0)]
    [0, 1, 1, 1, 1, 1, 0]
    """
    age, calm_for = episode.tolist()
    if not (age or alarming):
        return False
    calm_for = calm_for + 1 if calm else 0
    troubled = age - calm_for
    delay = max(min(troubled / 2, USUAL_DELAY), SHORTEST_DELAY, troubled * DELAY_SHARE)
    over = calm_for >= delay
    episode[0], episode[1] = (0, 0) if over else (age + 1, calm_for)
    return not over
