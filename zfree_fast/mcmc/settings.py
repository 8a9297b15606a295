"""Every tuned number of SML, of annealing, and of the check and the correction that end a fit."""


class Settings:
    """The numbers, by the stage that uses them. A sweep updates every unit of one chain once."""

    # Chains are stuck if, among so many probes, the autocorrelation over a lag of so many sweeps
    # is greater than this. The first tests are so many steps apart.
    probes = 64
    lag = 8
    stuck_correlation = 0.5
    watch_steps = 64
    # A sample's chains are stuck too if any one feature's first and last states covary so much.
    slow_covariance = 0.02

    # Stuck chains get so many temperatures. Their help is judged by the share of swaps that are
    # accepted, in whose moving average the latest exchange has this weight.
    n_temperatures = 6
    rare_swaps = 0.03
    frequent_swaps = 0.11
    swaps_forgetting = 0.2
    # An RBM takes so many steps between exchanges if those are frequent, in between, or rare.
    exchange_intervals = 4, 64, 256

    # Each model runs so many chains while they mix, and so many once they are stuck.
    ising_chains = 512, 256
    potts_chains = 1024, 256
    rbm_chains = 16, 24
    gaussian_rbm_chains = 256, 128

    # If the rows' greatest variance along any axis is less than this, an RBM's steps are longer in
    # proportion, by up to so many times.
    usual_variance = 3.0
    most_pace = 4.0

    # A fit that follows a quick one takes this share of the usual learning rate.
    polishing_pace = 0.5

    # An RBM whose chains are stuck with a smaller share of swaps ends with short steps on so many
    # chains, at this share of its learning rate.
    trapped_swaps = 0.08
    tuning_chains = 128
    tuning_pace = 0.1

    # Clusters are distant if their variance along some axis is greater than this. Every few steps,
    # an RBM's moves along it are then damped to a variance of this over the number of units.
    stiff_variance = 6.0
    damping_steps = 4
    variance_budget = 500
    # Fewer steps than this leave blends of such clusters, so an epoch may be several passes.
    steps_for_clusters = 2000

    # A stream whose chains are stuck updates its clusters so many times for each e-fold growth in
    # its rows, and its biases are then due for correction. If it depends on exchanges, one mode's
    # share can run away, and they are due the second number of times.
    reviews = 4, 64

    # After about so many steps, a stream's learning rate falls as 1 / sqrt(t). Its average gives
    # step t a weight of about t ** (recency - 1).
    decay_steps = 2000
    recency = 6

    # A Potts model's learning rate holds while two epochs of so many steps explain this much more
    # of the correlations. It then falls, within so many epochs, while it makes so many draws a row.
    potts_epoch_steps = 25
    least_gain = 0.008
    potts_falling_epochs = 6, 160
    draws_per_row = 16
    # Its chains start again from a row after so many sweeps, on average.
    chain_lifetime = 1024

    # A search for modes, and a sample, keep so many states of each chain, a lag apart.
    snapshots = 4
    # A search adds up to so many modes, and none that is so many nats lighter than is usual.
    new_modes = 128
    light_nats = 10.0

    # A base with a marginal nearer to 0 or 1 would seldom try the unit's other value.
    rarest = 0.002
    # Each base gets at least so many chains, and the uniform about this share of them all.
    chains_per_base = 6
    uniform_share = 1 / 8
    # A path has so many segments. Clamped chains take so many steps between chances to resample.
    segments = 32
    segment_steps = 16
    # A row's small model costs as much as so many multiplications in each sweep, and so many more
    # for each of its weights. A sweep that can skip observed sites is about so many times as quick.
    reduction_work = 1 << 19, 8
    skipping_gain = 8
    # A smaller lead in log evidence may be Monte Carlo error.
    clear_lead = 1.0
    # A chain with this share of the weight gets a base of its own.
    heavy_share = 0.1
    # The uniform's power in the power heuristic is 1 up to so many units, and falls to this.
    close_units = 48
    low_power = 0.1

    # A first look at a fit takes so many sweeps, or so many multiplications if that is more.
    # Until its effective size is this, the next takes so many times as much, up to a limit.
    look_sweeps = 1 << 15
    look_work = 1 << 29
    precise_size = 768
    growth = 6
    most_look_work = 1 << 37
    # A long protein's subfamilies need more, so a look may take this share of its training's work.
    look_share = 1 / 3
    # It anneals in about so many steps, and keeps between so many chains.
    look_chains = 256, 2048
    look_steps = 96
    # Exact draws make each bit uniform with this chance, to reach rare modes.
    evenness = 0.05

    # A marginal may miss by so many of the data's standard errors, but by no more than this.
    data_sigmas = 2.5
    marginal_slack = 0.02
    # A real gap is so many standard errors past the largest that chance would give.
    extra_sigmas = 1.2
    # The rows fall in so many clusters, and have so many main axes. A cluster's share may miss by
    # this much, and the variance along an axis by this share of itself.
    n_clusters = 8
    n_axes = 3
    share_slack = 0.06
    spread_slack = 0.25
    # Users are told of a greater gap in a marginal.
    notable_gap = 0.05

    # SML's weights and biases are likely to be out by about this much, which sets the correction's
    # ridges. It moves the directions whose variance is greater, such as those between modes.
    weight_error = 0.01
    bias_error = 0.1
    most_ridge = 10.0
    # The correction has up to so many rounds of so many iterations.
    rounds = 8
    iterations = 24
    # A step leaves its sample at least this effective size.
    least_size = 32
    # After a greater gain in log-likelihood, in nats, a sample may no longer cover the model.
    trusted_gain = 0.1

    # `sample` has between so many chains, of which one sweep takes up to so many multiplications.
    draw_chains = 256, 1 << 14
    draw_work = 1 << 29
    # It anneals in so many steps, and takes so many sweeps before each draw.
    draw_steps = 768
    thinning = 32
    # A long burn-in takes up to so many sweeps and so many multiplications.
    long_sweeps = 4096
    long_work = 1 << 38

    # log Z aims at the first standard error if that takes only so many multiplications, and else at
    # the second, within limits on the steps and on one chain's multiplications.
    target_stderrs = 0.02, 0.1
    cheap_work = 1 << 34
    most_steps = 1 << 15
    chain_work = 5 << 30
    # Past this standard error, a few chains carry an estimate.
    most_stderr = 0.25
