// The function node's "On Start" code; the benchmark puts `const job = {...}` before it.
// It builds the network once, on typed arrays, and leaves a closure for every message to call.
// Globals are slow to reach from a function node's sandbox, so they are captured here.
const { sin, cos, min, max, round } = Math;
const { parse, stringify } = JSON;
const [Numbers, Time, toNumber, functions] = [Float64Array, Date, Number, Math];
const tensors = job.widths.map((width) => new Numbers(width));

function compile({ kind, inputs, output, weights, bias, relu }) {
    const [a, b] = inputs.map((each) => (each.length ? Numbers.from(each) : tensors[each]));
    const y = tensors[output];
    const floor = relu ? 0 : -Infinity;
    if (kind === "dense") {
        const [w, offset, n] = [Numbers.from(weights), Numbers.from(bias), a.length];
        return () => {
            for (let o = 0, k = 0; o < y.length; o++) {
                let even = offset[o], odd = 0, i = 0;
                for (; i + 1 < n; i += 2, k += 2) {
                    even += w[k] * a[i];
                    odd += w[k + 1] * a[i + 1];
                }
                if (i < n) even += w[k++] * a[i];
                y[o] = max(even + odd, floor);
            }
        };
    }
    const apply = { add: (p, q) => p + q, mul: (p, q) => p * q }[kind] ?? functions[kind];
    return () => {
        for (let i = 0; i < y.length; i++) {
            y[i] = max(apply(a[i % a.length], b ? b[i % b.length] : 0), floor);
        }
    };
}

const steps = job.steps.map(compile);
const [features, outputs] = [tensors[job.source], tensors[job.result]];
const { physical, virtual, keep, mean, deviation, low, high } = job;
const template = Object.fromEntries([...physical, ...virtual].map((name) => [name, 0.5]));
const values = parse(stringify(template));
const bands = stringify(job.bands);
const assets = new Map();

function estimate(state, now) {
    const count = physical.length;
    for (let i = 0; i < count; i++) {
        const reading = (values[physical[i]] = state.readings[physical[i]]);
        const z = (features[i] = min(max((reading - mean[i]) / deviation[i], low[i]), high[i]));
        for (let span = 0, k = i; span < keep.length; span++, k += count) {
            features[count + k] = state.seen ? keep[span] * (state.averages[k] - z) : 0;
            state.averages[k] = z + features[count + k];
        }
    }
    state.seen = true;
    let k = count * (1 + keep.length);
    for (const rate of job.waves) {
        features[k++] = sin(rate * now);
        features[k++] = cos(rate * now);
    }
    for (const step of steps) step();
    for (let i = 0; i < virtual.length; i++) {
        const value = outputs[i] * job.out_deviation[i] + job.out_mean[i];
        values[virtual[i]] = round(value * 1e4) / 1e4;
    }
}

context.set("answer", (msg) => {
    const [, asset, sensor] = msg.topic.split("/");
    let state = assets.get(asset);
    if (!state) {
        state = { readings: {}, heard: 0, averages: new Numbers(physical.length * keep.length) };
        assets.set(asset, state);
    }
    if (sensor) {
        state.readings[sensor] = toNumber(msg.payload);
        if (++state.heard % physical.length) return null;
    } else {
        state.readings = parse(msg.payload);
    }
    const now = sensor ? Time.now() / 1000 : state.readings.time;
    estimate(state, now);
    const time = new Time(now * 1000).toISOString();
    msg.topic = `softgauge/rival/${asset}/readings`;
    msg.payload = `{"time":"${time}","quality":"good","values":${stringify(values)},"bands":${bands}}`;
    return msg;
});
