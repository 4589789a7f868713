"""The tuning values of training, one class for each stage.

They are fields of `Options`, so an experiment passes another value:

    Options(model=ModelSettings(ewma_spans=()))

Spans are in periods of the history. "Blocks" are the 20 equal stretches of time into which
`trainer.regression.cross_validation` cuts it, and an "origin" is the number of blocks that a fold
is fitted on.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fac2tSettings:
    """The ant colony that clusters the sensors. Greek names are the FAC2T paper's symbols."""

    ants: int = 15  # delta
    iterations: int = 200
    retention: float = 0.8  # alpha: the share of the pheromone that outlasts an iteration
    retention_growth: float = 1.007  # theta
    max_retention: float = 0.99  # the paper's alpha passes 1, which makes pheromone negative
    moved_share: float = 0.2  # beta, as a share of the sensors: the paper moves 20 of 100
    iterations_per_fewer_move: int = 20  # gamma
    iterations_per_exploration: int = 10  # tau
    # The first number of clusters is that of the principal components which explain this share of
    # the variance. The paper names no threshold; this is the customary one.
    explained_variance: float = 0.95

    # Only for the extended colony, which the default method uses
    whole_history_starts: int = 10  # K-Means runs on all rows that join the first colony
    patience: int = 50  # iterations without gain after which it stops


@dataclass(frozen=True)
class Prior:
    """How the relation between sensors is assumed to change over time."""

    forgetting: float  # the weight of a row falls by exp(-forgetting) over the whole history
    # Variance of the slowly drifting offset, over that of a fit's mean error; 0 for a fixed offset.
    offset_variance: float


@dataclass(frozen=True)
class SearchSettings:
    """The stepwise search for the sensors to keep, which scores each choice by a ridge model."""

    stepwise: bool = True  # false keeps FAC2T's representatives as they are

    # The ridge model
    prior: Prior = Prior(forgetting=6, offset_variance=50)
    origins: tuple[int, ...] = (8, 10, 12, 14, 16, 18)
    ewma_spans: tuple[int, ...] = (6, 60)
    harmonics: tuple[int, ...] = (1, 2)  # cycles a day
    penalty: float = 0.01
    # Each channel's absolute value is a feature, as a cheap proxy for the final model's networks.
    # It is scaled down so that the penalty falls harder on it, because it extrapolates badly.
    absolute_value_scale: float = 0.3
    # A sensor that is unmeasured in more than this share of the rows is discounted as an input.
    max_missing_share: float = 0.05

    # Tolerances
    # The final model does better than the search's and is validated, so the search may exceed a
    # tolerance by this factor.
    tolerance_slack: float = 1.1
    # One sensor's miss costs a whole device. So where the sheet groups sensors, the search runs at
    # each of these multiples of the tolerances, and the cheapest choice that validates is taken.
    tolerance_factors: tuple[float, ...] = (1.0, 0.85, 1.15)
    # The share of its tolerance that a sensor may use in validation, since one that only just
    # passes was probably lucky. It is relaxed after a refit, or sensors near the limit would take
    # turns at forcing another.
    validation_margin: float = 0.95
    refit_margin: float = 0.99
    # A sensor that must be emulated but cannot meet its tolerance may have this multiple of the
    # least error that it can reach.
    forced_error_factor: float = 1.1
    # In the search's loss, a missed tolerance costs `miss_loss` and up to 1 more with its size.
    # One that is met costs `met_loss` times error / tolerance, which only breaks ties.
    miss_loss: float = 0.3
    met_loss: float = 0.01

    # The last step, which frees sensors that depend on the others only nonlinearly
    nonlinear_prior: Prior = Prior(forgetting=2, offset_variance=0)
    nonlinear_origins: tuple[int, ...] = (12, 16)
    nonlinear_penalty: float = 1e-3
    hinge_knots: tuple[float, ...] = (-1.5, -0.75, 0, 0.75, 1.5)  # standard deviations

    # Bounds on time. They count work and not seconds, so every machine makes the same choice.
    swap_passes: int = 6  # two or three usually settle it
    removals_tried: int = 3  # before a choice is taken to be the cheapest
    max_updates: float = 1.5e10  # matrix entries that swaps may update in all
    max_rows: int = 100_000
    max_dynamic_channels: int = 160  # with more, only present values are used, on half the folds
    max_nonlinear_channels: int = 24  # with more inputs, the nonlinear step is skipped
    max_nonlinear_rows: int = 10_000


@dataclass(frozen=True)
class Hyperparameters:
    """Of one network with a single hidden layer."""

    hidden_units: int
    input_noise: float  # standard deviation of the noise added to each feature in training
    weight_decay: float
    steps: tuple[int, int]  # of Adam: the fewest, for a short history, and the most


@dataclass(frozen=True)
class ModelSettings:
    """The default model: ridge regression, and small networks fitted to its residuals."""

    # Features
    ewma_spans: tuple[int, ...] = (3, 12, 48, 200)
    harmonics: tuple[int, ...] = (1, 2, 3)  # cycles a day
    max_features: int = 520  # beyond it there are fewer EWMAs, which bounds time and size
    max_rows: int = 150_000  # a longer history is sampled evenly

    # Ridge regression: one fit for each prior, penalty and factor, and then their weighted average
    priors: tuple[Prior, ...] = (Prior(2, 0), Prior(7, 70))
    penalties: tuple[float, ...] = (1e-6, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.6, 3.0)
    # The penalty on EWMAs and harmonics, over that on present values.
    dynamic_penalty_factors: tuple[float, ...] = (0.1, 10.0)
    origins: tuple[int, ...] = (8, 12, 16)
    temperature: float = 0.03  # of the softmax that turns log errors into averaging weights
    # An output that is missing from more than this share of the rows gets a fit of its own, on the
    # rows in which it was measured. The sparsest outputs come first.
    sparse_share: float = 0.3
    max_sparse_fits: int = 40

    # Networks. The first is strongly regularised, for noisy plants that drift; the second weakly,
    # for clean nonlinear relations.
    networks: tuple[Hyperparameters, ...] = (
        Hyperparameters(hidden_units=64, input_noise=0.25, weight_decay=0.3, steps=(300, 1500)),
        Hyperparameters(hidden_units=96, input_noise=0.01, weight_decay=0.02, steps=(1000, 4000)),
    )
    # The candidate weights of those networks in an output, which are averaged as the ridge fits are
    blends: tuple[tuple[float, ...], ...] = (
        (0, 0),
        (0.5, 0),
        (1, 0),
        (0.75, 0.25),
        (0.5, 0.5),
        (0, 1),
    )
    blend_folds: int = 4
    # The offset's variance is large, so that the networks learn almost none of the drift.
    network_prior: Prior = Prior(forgetting=4, offset_variance=500)
    offset_updates: int = 4  # how often the offset is estimated anew during training
    max_residual: float = 8.0  # standard deviations; a larger one is clipped, so spikes do no harm
    rows_per_step: int = 12  # a network takes one step for this many rows, within its `steps`
    batch_rows: int = 128
    learning_rate: float = 0.01
    warm_up_steps: int = 20

    # Export: a weight matrix is stored as a sum of this many int8 matrices. The ridge weights need
    # two, because collinear inputs get large weights that cancel.
    ridge_int8_terms: int = 2
    network_int8_terms: int = 1


@dataclass(frozen=True)
class CalibrationSettings:
    """The limits within which an estimate is trusted, and when a training is provisional."""

    # The model follows an input up to this many of its ranges beyond the values seen.
    input_headroom: float = 0.5
    # The control limit on the inputs' squared Mahalanobis distance: this factor times this quantile
    # of the history's.
    distance_factor: float = 2.0
    distance_quantile: float = 0.999
    # The slow part of a sensor goes on drifting after the history ends. Were all of it slow, its
    # squared band would grow by `ageing_rate` in each length of the history, for `ageing_lengths`.
    ageing_rate: float = 3.0
    ageing_lengths: int = 4

    # Spot readings: true readings of a virtual sensor that arrive now and then
    implausible_ranges: float = 5.0  # one this many ranges outside the values seen is a fault
    # Weights fitted to one sensor's errors transfer badly to later ones. So they are shrunk towards
    # those of all sensors together, of a lasting offset, and of a sensor that does not move.
    spot_pooling: float = 1.0
    spot_offset_prior: float = 0.5
    spot_hold_prior: float = 0.2
    spot_penalty: float = 1e-3

    # A sensor is slow if this share of its variance lies between tenths of the history. It has then
    # gone through only some thirty independent swings.
    slow_variance_share: float = 0.3
    slow_sensor_share: float = 0.25  # so many slow sensors make a training provisional
    # So does an error that grows by this factor from the ninth tenth of the history to the last,
    # and reaches this share of its tolerance.
    error_growth: float = 1.5
    near_tolerance: float = 0.75


@dataclass(frozen=True)
class RetrainingSettings:
    """Which old models a retraining replaces, and which logged values it does not believe."""

    min_readings: int = 100  # true ones, for a virtual sensor to be relearnt
    max_error_ratio: float = 1.25  # the old model stays if the new one's error is this many times
    min_checks: int = 20  # true readings since a drift, to confirm an old model
    min_repeats: int = 96  # of one value, for it to count as frozen

    # Logged estimates are found by hysteresis on windows of readings. A window's distance from the
    # old bundle's replay is in multiples of the real sensor's known error.
    window: int = 24  # readings
    strong_distance: float = 0.1  # below it, a window holds estimates
    weak_distance: float = 0.4  # below it, so does a window next to such a one
    min_strong_windows: int = 4  # in a row; fewer can be chance
    min_true_windows: int = 8  # between stretches of estimates; fewer are taken as estimates too
