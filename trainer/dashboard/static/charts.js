// Draws an asset's charts with Plotly. Plotly reads HTML and TeX in its labels, so it is given only
// numbers: names, units and messages are in the captions, which the server writes.

const style = getComputedStyle(document.documentElement);
const colour = name => style.getPropertyValue(`--${name}`);
const drawn = new WeakMap(); // for each chart, the data that it shows

// A value with no neighbour has no line, so it gets a dot.
function line(x, y, name, stroke) {
  const alone = y.map((value, at) => value !== null && y[at - 1] == null && y[at + 1] == null);
  const dots = alone.includes(true);
  return {
    x, y, name, line: { width: 1.4, ...stroke }, mode: dots ? "lines+markers" : "lines",
    marker: dots ? { size: alone.map(each => 4 * each), line: { width: 0 } } : {},
  };
}

// One closed outline for each unbroken stretch of frames that have a band.
function band(x, values, widths, fillcolor) {
  const outline = [];
  let stretch = [];
  for (let at = 0; at <= x.length; at++) {
    if (values[at] != null && widths[at] != null) {
      stretch.push(at);
    } else if (stretch.length) {
      const upper = stretch.map(i => [x[i], values[i] + widths[i]]);
      const lower = stretch.map(i => [x[i], values[i] - widths[i]]).reverse();
      outline.push(...upper, ...lower, [null, null]);
      stretch = [];
    }
  }
  return {
    x: outline.map(point => point[0]), y: outline.map(point => point[1]),
    fill: "toself", fillcolor, mode: "none", hoverinfo: "skip",
  };
}

function traces(x, { values, bands, substituted }) {
  if (!bands) return [line(x, values, "", { color: colour("ink") })];
  const where = test => values.map((value, at) => (test(at) ? value : null));
  const measured = where(at => bands[at] === null && !substituted[at]);
  const estimates = where(at => bands[at] !== null && !substituted[at]);
  const standIns = where(at => substituted[at]);
  return [
    band(x, estimates, bands, colour("band")),
    band(x, standIns, bands, colour("stand-in-band")),
    line(x, measured, "measured", { color: colour("ink") }),
    line(x, estimates, "estimate", { color: colour("estimate") }),
    line(x, standIns, "stand-in", { color: colour("stand-in"), dash: "3px,2px" }),
  ].filter(trace => trace.y.some(value => value !== null));
}

// An episode is a tint, with a bar along the top whose thickness also tells its severity.
function shapes({ episodes, limit }) {
  const stretches = episodes.flatMap(([x0, x1, severity]) => {
    const box = { type: "rect", x0, x1, yref: "paper", y1: 1, line: { width: 0 } };
    const thickness = { low: 0.02, medium: 0.045, high: 0.08 }[severity];
    return [
      { ...box, y0: 0, fillcolor: colour(severity), opacity: 0.1, layer: "below" },
      { ...box, y0: 1 - thickness, fillcolor: colour(severity) },
    ];
  });
  const rule = { type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit };
  const stroke = { width: 1, dash: "dot", color: colour("quiet") };
  return limit ? [...stretches, { ...rule, line: stroke }] : stretches;
}

function draw(chart, times) {
  const [x, series] = [JSON.parse(times), JSON.parse(chart.dataset.series)];
  const axis = { fixedrange: true, gridcolor: colour("faint"), zeroline: false, nticks: 5 };
  const include = series.limit && [0, 1.15 * series.limit];
  const layout = {
    width: chart.clientWidth, height: chart.clientHeight,
    margin: { l: 44, r: 10, t: 4, b: 40 },
    font: { family: style.fontFamily, size: 11, color: colour("quiet") },
    xaxis: { ...axis, type: "date", range: x.length > 1 ? [x[0], x.at(-1)] : undefined },
    yaxis: { ...axis, automargin: true, autorangeoptions: { include } },
    shapes: shapes(series), showlegend: false, hovermode: "x", dragmode: false,
  };
  Plotly.react(chart.firstElementChild, traces(x, series), layout, { displayModeBar: false });
}

// Only charts in or near the window are drawn, since an asset may have hundreds.
function drawVisible() {
  const times = document.getElementById("charts")?.dataset.times;
  for (const chart of document.querySelectorAll(".chart")) {
    const { top, bottom, width } = chart.getBoundingClientRect();
    const data = width + times + chart.dataset.series;
    if (width && bottom > -100 && top < innerHeight + 100 && drawn.get(chart) !== data) {
      drawn.set(chart, data);
      draw(chart, times);
    }
  }
}

document.addEventListener("refreshed", drawVisible);
addEventListener("scroll", drawVisible);
addEventListener("resize", drawVisible);
drawVisible();
