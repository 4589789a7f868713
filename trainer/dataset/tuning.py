"""The tuning values of training, one class for each stage.

They are fields of `Options`, so an experiment passes another value:

    Options(model=ModelSettings(ewma_spans=()))

Training chooses which sensors to keep, and fits a model that estimates the others from the history
(the recorded readings). Terms used below:

    tolerance   the RMS error allowed in a sensor's estimate
    channel     a model's input or output column: a z-score, or the sine or cosine of an angle
    EWMA span   the time constant of an exponentially weighted moving average, in sampling periods
    harmonic    a sine and cosine of the time of day, used as inputs
    origin      how many of the history's 20 equal blocks a cross-validation fold is fitted on
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fac2tSettings:
    """FAC2T, the ant colony method that clusters sensors. Greek names are its paper's symbols."""

    ants: int = 15  # delta
    iterations: int = 200
    retention: float = 0.8  # alpha: the share of the pheromone that outlasts an iteration
    retention_growth: float = 1.007  # theta
    max_retention: float = 0.99  # the paper's alpha passes 1, which makes pheromone negative
    moved_share: float = 0.2  # beta, as a share of the sensors: the paper moves 20 of 100
    iterations_per_fewer_move: int = 20  # gamma: this often, each ant moves one sensor fewer
    iterations_per_exploration: int = 10  # tau: this often, moves ignore the pheromone
    # The first number of clusters is that of the principal components which explain this share of
    # the variance. The paper names no threshold; this is the customary one.
    explained_variance: float = 0.95

    # Additions to the paper, used only by `--method refined`
    whole_history_starts: int = 10  # extra starting clusterings, from K-Means on all rows
    patience: int = 50  # iterations without gain after which it stops


@dataclass(frozen=True)
class Prior:
    """How the relation between sensors is assumed to change over time."""

    forgetting: float  # the weight of a row falls by exp(-forgetting) over the whole history
    # The variance of a slowly drifting offset in that relation, as a multiple of the variance of a
    # fit's mean error. 0 means that the offset is constant.
    offset_variance: float
    # The correlation of successive errors. If it is not 0, the fit is to changes between rows.
    autocorrelation: float = 0.0


@dataclass(frozen=True)
class SpareSettings:
    """When an input keeps a spare: a related sensor against which the gateway can check it."""

    # An input is harmful to an estimate if a bias of one standard deviation moves that by this many
    # tolerances. It is an average over the history, so lies a little below the 2 that is feared.
    harmful_effect: float = 1.8
    # An input is checked if the other inputs predict it to within this many standard deviations.
    # Such a bias then lies beyond the gateway's control limits, which are about three times as far.
    checked_residual: float = 0.3
    # An unchecked input keeps a spare if it is harmful to this many estimates. For a single one,
    # the spare would cost all that the estimate saves.
    least_exposed: int = 2
    # A spare that leaves the input unchecked must raise 1 / variance of its residual by this share.
    least_gain: float = 0.25


@dataclass(frozen=True)
class SearchSettings:
    """The stepwise search for the sensors to keep, which scores each choice by a ridge model."""

    stepwise: bool = True  # false skips the search, and keeps one sensor of each FAC2T cluster
    clustering: Literal["fac2t", "kmeans", "random"] = "fac2t"  # the others are for comparison
    spares: SpareSettings = SpareSettings()

    # The ridge model
    prior: Prior = Prior(forgetting=6, offset_variance=50)
    origins: tuple[int, ...] = (8, 10, 12, 14, 16, 18)
    ewma_spans: tuple[int, ...] = (6, 60)
    harmonics: tuple[int, ...] = (1, 2)  # cycles a day
    penalty: float = 0.01
    # Each channel's absolute value is a feature, as a cheap proxy for the final model's networks.
    # It is scaled down, which penalises its weight more, because it extrapolates badly.
    absolute_value_scale: float = 0.3
    # A sensor that is unmeasured in more than this share of the rows is discounted as an input.
    max_missing_share: float = 0.05

    # Tolerances
    # The final model may do better or worse than the search's. So the search aims at these
    # multiples of the tolerances: at the next one whenever a choice fails validation.
    tolerance_factors: tuple[float, ...] = (1.1, 0.9)
    # A sensor passes validation if its error is within this share of its tolerance, since a narrow
    # pass is probably luck. Refits use the looser margin, or each would fail another borderline
    # sensor and cause one more refit.
    validation_margin: float = 0.95
    refit_margin: float = 0.99
    # If nothing can go, looser tolerances are suggested for this many devices. They are raised by
    # this factor, because a model of other sensors differs a little from the one that was measured.
    suggestions: int = 3
    suggestion_headroom: float = 1.05
    useless_error: float = 0.8  # standard deviations: hardly better than guessing the mean
    # If the user demands an estimate that cannot meet its tolerance, the search allows it this
    # multiple of the least error that it can reach.
    forced_error_factor: float = 1.1
    # In the search's loss, a missed tolerance costs `miss_loss` and up to 1 more with its size.
    # One that is met costs `met_loss` times error / tolerance, which only breaks ties.
    miss_loss: float = 0.3
    met_loss: float = 0.01
    exposure_loss: float = 0.1  # for each estimate that rests on an input which lacks its spare

    # The last step, which drops sensors that only a nonlinear model can estimate
    nonlinear_prior: Prior = Prior(forgetting=2, offset_variance=0)
    nonlinear_origins: tuple[int, ...] = (12, 16)
    nonlinear_penalty: float = 1e-3
    hinge_knots: tuple[float, ...] = (-1.5, -0.75, 0, 0.75, 1.5)  # standard deviations

    # Bounds on time. They count work and not seconds, so every machine makes the same choice.
    swap_passes: int = 6  # two or three are usually enough
    removals_tried: int = 3  # failed attempts to drop a device, after which the search stops
    max_updates: float = 1.5e10  # matrix entries that swaps may update in all
    max_rows: int = 100_000
    # A table with more channels is wide. Its search uses only present values, on half the folds,
    # begins in groups of at most `group_sensors`, and runs only at the first tolerance factor.
    max_dynamic_channels: int = 160
    group_sensors: int = 100
    max_model_cells: int = 15_000_000  # rows times sensors that the final model is fitted on
    max_nonlinear_channels: int = 24  # with more inputs, the nonlinear step is skipped
    max_nonlinear_rows: int = 10_000


@dataclass(frozen=True)
class Hyperparameters:
    """The size and training settings of one network with a single hidden layer."""

    hidden_units: int
    input_noise: float  # standard deviation of the noise added to each feature in training
    weight_decay: float
    steps: tuple[int, int]  # the fewest and the most optimiser steps


@dataclass(frozen=True)
class DeadTimeSettings:
    """The search for inputs that an output follows only after a delay."""

    longest: int = 500  # periods; at most a tenth of the history
    max_delays: int = 12  # delayed features in a model, which bounds the gateway's memory
    # A delay must remove this share of an output's squared error, on the rows that suggested it and
    # on later ones. With n rows it must also remove `chance_gain` / n, which luck hardly ever does.
    least_gain: float = 0.05
    chance_gain: float = 25.0
    # The delays that pass are used only if, in forecasts by the ridge model, they leave some output
    # with this share of its squared error or less, and lower the outputs' geometric mean.
    error_share: float = 2 / 3
    validation_share: float = 0.25  # of the rows, the latest
    validation_parts: int = 4  # of those rows; a delay must help in each
    longest_span: int = 48  # periods; delaying a slower moving average would only fit a trend
    rows_per_feature: int = 10  # with fewer, the search starts from the present values alone
    negligible_error: float = 0.005  # standard deviations; a smaller error needs no delay
    max_autocorrelation: float = 0.95  # that prewhitening removes
    penalty: float = 1e-4  # ridge, as a share of the features' variance

    # Bounds on time. Only the inputs that correlate most are tried, each at the delays at which it
    # does, and on a geometric grid.
    likely_inputs: int = 6
    likely_delays: int = 8
    grid_delays: int = 24
    max_rows: int = 4000
    max_sparse_outputs: int = 6  # those with many gaps, which are searched one by one


@dataclass(frozen=True)
class ModelSettings:
    """The default model: ridge regression, and small networks fitted to its residuals."""

    # Features
    ewma_spans: tuple[int, ...] = (3, 12, 48, 200)
    harmonics: tuple[int, ...] = (1, 2, 3)  # cycles a day
    dead_time: DeadTimeSettings = DeadTimeSettings()
    max_features: int = 520  # beyond it there are fewer EWMAs, which bounds time and size
    max_rows: int = 150_000  # a longer history is sampled evenly,
    rare_readings: int = 10_000  # but a sensor with fewer readings than this keeps them all

    # Ridge regression: one fit for each prior, penalty and factor, and then their weighted average
    priors: tuple[Prior, ...] = (Prior(2, 0), Prior(7, 70), Prior(4, 70, autocorrelation=0.95))
    penalties: tuple[float, ...] = (1e-6, 1e-4, 1e-3, 1e-2, 0.04, 0.15, 0.6, 3.0)
    # The penalty on EWMAs and harmonics, as a multiple of that on present values.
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
    # Candidate weights for the two networks. Each output averages them by validation error.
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
    max_offset_rows: int = 20_000  # the offset is estimated from an even sample of the rows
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
class BandSettings:
    """The model of how large an estimate's error is at each operating point."""

    # It is a ridge regression of log(|error| + error_offset * mean |error|). The offset keeps
    # errors near zero from dominating.
    error_offset: float = 0.5
    penalty: float = 1.0
    # Candidate factors for that logarithm. Each output averages them by their score in some folds
    # of the validation rows, through a softmax of this temperature.
    gains: tuple[float, ...] = (0.6, 1.3, 2.0, 3.0)
    folds: int = 4
    temperature: float = 0.02
    least_spread: float = 0.05  # added to each feature's standard deviation before scaling by it
    # The error's variance grows by this share for each unit of the inputs' squared standardised
    # residuals, which are averaged by how much the estimate depends on each input.
    residual_growth: float = 0.125
    max_rows: int = 20_000  # a longer history is sampled evenly


@dataclass(frozen=True)
class CalibrationSettings:
    """When an estimate is trusted, and when the user is advised to test before unplugging."""

    # Inputs are clipped to the range seen in training, widened at each end by this share of it.
    input_headroom: float = 0.5
    trusted_headroom: float = 0.1  # the same for the range within which a model is trusted
    # An input's residual is what the other inputs do not predict of it. Its usual range leaves out
    # this share of the history at each end.
    residual_tail: float = 0.0025
    residual_folds: int = 10  # blocks of time in its cross-validation
    # The limits for it, its fast EWMA and its slow one are also at least this many standard
    # deviations out. The last is wider, since a drift is remembered.
    least_deviations: tuple[float, ...] = (3.5, 3.5, 4.0)
    bands: BandSettings = BandSettings()
    # An estimate's band (its error interval) widens with time, because slow sensors go on drifting.
    # For each history length that passes, up to `ageing_lengths`, the squared band grows by
    # `ageing_rate` times the share of the sensor's variance that is slow (defined below).
    ageing_rate: float = 3.0
    ageing_lengths: int = 4

    # Spot readings: occasional true readings of an estimated sensor, which correct the estimate
    implausible_ranges: float = 5.0  # a reading this many ranges beyond those seen is rejected
    # Correction weights fitted to one sensor alone overfit. These three values shrink them towards
    # the weights for all sensors pooled, for an error that persists, and for a constant sensor.
    spot_pooling: float = 1.0
    spot_offset_prior: float = 0.5
    spot_hold_prior: float = 0.2
    spot_penalty: float = 1e-3

    # A sensor is slow if the means of the history's ten equal parts hold this share of its
    # variance. The history then has only about thirty independent values of it.
    slow_variance_share: float = 0.3
    # A test before unplugging is advised if an estimated sensor, or this share of all, is slow,
    slow_sensor_share: float = 0.25
    # or if an error grows by this factor from the ninth part to the last and reaches this share of
    # its tolerance.
    error_growth: float = 1.5
    near_tolerance: float = 0.75


@dataclass(frozen=True)
class RetrainingSettings:
    """What a retraining learns from, and which old models it replaces."""

    min_readings: int = 100  # true readings that a sensor needs to get a new model
    max_error_ratio: float = 1.25  # closer errors are the same; beyond it, the better model is used
    min_checks: int = 20  # true readings from which an old model's error is measured again
    min_repeats: int = 96  # a value repeated this many times counts as frozen

    # Faults
    leave_out_faults: bool = True
    lasting_rows: int = 1000  # a shorter fault is a passing one, as is an alarm on the gateway
    onset_rows: int = 8  # by which a fault may precede its alarm
    jump_rows: int = 96  # before and after a sensor's alarm, which show whether it jumped
    others_moved: float = 0.5  # the median shift, in usual errors, at which the plant has changed
    frequent_share: float = 0.2  # of the rows; anomalies that go on filling this are a change

    # The windows, each of which begins at a change
    max_changes: int = 3  # 0 learns from all the rows
    least_change: float = 1.0  # of a mean error or residual, in multiples of its usual size
    min_window_rows: int = 400
    min_window_share: float = 0.01  # of the history
    window_gain: float = 1.25  # the factor by which a shorter window must lower the errors
    clear_step: float = 5.0  # standard deviations; a steady drift makes steps of 3.5 at most
    trial_rows: int = 8000  # that a trial model of the virtual sensors learns, or any is tried on
    trial_cells: int = 300_000  # rows times sensors that a trial monitor learns

    # Of two monitors, one is worse if it has an episode open in this share of the rows more; or
    # else if a sensor must be `max_limit_ratio` times as far off for it to report drift.
    alarm_margin: float = 0.02
    alarm_rows: int = 32  # by which a shorter window must beat that margin: one short episode
    max_limit_ratio: float = 2.0

    # A drift is growing if, in its last half and in its last quarter, it rose by this share of its
    # size; in the half, also by this many standard errors.
    least_growth: float = 0.05
    trend_score: float = 3.0

    # A history may hold the old model's estimates, logged as if they were readings. They are found
    # by hysteresis thresholding of each window's distance from that model's output, measured in
    # multiples of the model's known error.
    window: int = 24  # readings; an even number
    max_delay: int = 5  # frames by which logged estimates may be late
    straight_share: float = 0.2  # the share of runs of three estimates that lie on a line
    spot_run: int = 8  # a spot reading and the estimates after it that are fitted together
    strong_distance: float = 0.1  # a window closer than this holds estimates
    weak_distance: float = 0.4  # so does one closer than this, if it adjoins such windows
    min_strong_windows: int = 4  # in a row; fewer can be chance
    min_true_windows: int = 8  # a shorter stretch between estimates is taken as estimates too


@dataclass(frozen=True)
class FleetSettings:
    """How much of a fleet's history each step uses. These bound the time and the memory."""

    # The sample, from which the shared model's inputs are chosen and the model is fitted
    sample_rows: int = 400_000
    sample_cells: int = 2_400_000  # rows times sensors
    sample_assets: int = 16  # it has about this many long histories, or more short ones,
    most_sample_assets: int = 200  # up to this many
    stretch_rows: int = 1_500  # a longer history is sampled in runs of at least this length

    # The choice of inputs, and the error on an asset that training has not seen
    searched_assets: int = 2  # that are searched by themselves, besides all together
    typical_assets: int = 6  # on which each proposal is tried
    trial_rows: int = 20_000  # for a model that is only fitted to be measured
    newcomer_folds: int = 3  # groups of assets that are left out in turn

    # Of the ridge fits that take each asset's own linear relation out of the sample
    own_relation_penalty: float = 0.02

    # Each asset by itself
    member_rows: int = 15_000  # that its correction is fitted to
    sparse_share: float = 0.05  # as in `ModelSettings`; lower, as imputed rows weaken a correction
    # The correction is shrunk as if the shared model were worth some rows of the asset's history.
    short_rows: int = 400  # how many is measured with fits to stretches of this length,
    most_prior_rows: int = 2_000  # and it is at most this
    own_signal_margin: float = 4.0  # times the noise, by which an asset must stand out
    monitor_cells: int = 150_000  # rows times sensors that its monitor is fitted to
    # A sensor that varies by less than this share of the fleet's standard deviation is constant.
    least_scale: float = 1e-4
