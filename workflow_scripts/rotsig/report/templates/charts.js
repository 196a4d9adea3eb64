// Plotly traces and layouts for the lines that explorer.js decodes. NaN marks a missing value.
// A line has `angles`, and `rows` with one array of values per seed.
const PLOTLY_DASH_BY_LINESTYLE = { "-": "solid", "--": "dash", ":": "dot", "-.": "dashdot" };
const FONT = { family: "system-ui, sans-serif", size: 11, color: "#333" };
const INTERACTIVE_CONFIG = { displayModeBar: false, responsive: true };

const decodeFloats = (base64) => new Float32Array(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
// Plotly interprets HTML tags in names and titles.
const escapeHtml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const formatValue = (value) => (Number.isNaN(value) ? "no value" : Math.abs(value) < 0.01 && value ? value.toPrecision(3) : value.toFixed(4));

// Return the center angle, mean, minimum and maximum over all `rows`, per bin of `binSize` angles.
function summarizeBins(angles, rows, binSize = 1) {
  const summary = { angles: [], mean: [], low: [], high: [] };
  for (let start = 0; start < angles.length; start += binSize) {
    const end = Math.min(start + binSize, angles.length);
    let [sum, count, low, high] = [0, 0, Infinity, -Infinity];
    for (const row of rows) {
      for (let i = start; i < end; i++) {
        if (!Number.isNaN(row[i])) [sum, count, low, high] = [sum + row[i], count + 1, Math.min(low, row[i]), Math.max(high, row[i])];
      }
    }
    summary.angles.push((angles[start] + angles[end - 1]) / 2);
    summary.mean.push(sum / count);
    summary.low.push(count ? low : NaN);
    summary.high.push(count ? high : NaN);
  }
  return summary;
}

// Return the traces of `line`, binned to at most `maxPoints`: min-max band, mean and failure markers.
function buildLineTraces(line, maxPoints) {
  const { angles, mean, low, high } = summarizeBins(line.angles, line.rows, Math.ceil(line.angles.length / maxPoints));
  const dropMissing = (values) => values.filter((_, i) => !Number.isNaN(mean[i]));
  const bandTrace = {
    x: [...dropMissing(angles), ...dropMissing(angles).reverse()], y: [...dropMissing(high), ...dropMissing(low).reverse()],
    mode: "none", fill: "toself", hoverinfo: "skip", fillcolor: line.color, opacity: line.kind === "main" ? 0.22 : 0.1,
  };
  const hasMarkers = angles.length <= (line.kind === "main" ? 36 : 1);
  const meanTrace = {
    x: angles, y: mean, name: escapeHtml(line.title), mode: hasMarkers ? "lines+markers" : "lines", marker: { size: 4 }, hovertemplate: "%{y:.4f}",
    line: { color: line.color, dash: PLOTLY_DASH_BY_LINESTYLE[line.linestyle], width: angles.length > 200 ? 1 : 1.7 },
  };
  const failureTrace = { x: line.failedAngles, y: line.failedAngles.map(() => 0.05), yaxis: "y2", mode: "markers", hoverinfo: "skip", marker: { symbol: "x", size: 7, color: "#d55e00" } };
  const hasBand = line.rows.length > 1 || angles.length < line.angles.length;
  return [...(hasBand ? [bandTrace] : []), meanTrace, ...(line.failedAngles.length ? [failureTrace] : [])];
}

// Extend both ends of a range by `fraction` of its length.
const padRange = ([low, high], fraction) => [low - fraction * (high - low || 1), high + fraction * (high - low || 1)];

// Return a layout with the angle on the x axis. The hidden axis y2 positions the failure markers.
function buildAngleLayout(angleLimits, margin, showLabels) {
  const ticks = angleLimits[1] - angleLimits[0] === 360 ? { tickvals: [0, 90, 180, 270, 360] } : { nticks: 6 };
  const axis = { zeroline: false, gridcolor: "#e8e8e8", showticklabels: showLabels };
  return {
    margin, font: FONT, showlegend: false, paper_bgcolor: "#0000", plot_bgcolor: "#0000",
    xaxis: { ...axis, ...ticks, range: padRange(angleLimits, 0.03), ticksuffix: "°" },
    yaxis: { ...axis, nticks: 5, showgrid: showLabels },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false },
  };
}

// Plot `lines` at full resolution, and return Plotly's promise of the chart.
function plotLines(element, lines, angleLimits, yTitle) {
  const layout = buildAngleLayout(angleLimits, { l: 52, r: 18, t: 8, b: 40 }, true);
  layout.xaxis.title = { text: "Rotation angle" };
  layout.yaxis.title = { text: escapeHtml(yTitle) };
  const traces = lines.toReversed().flatMap((line) => buildLineTraces(line, line.angles.length));
  return Plotly.newPlot(element, traces, { ...layout, hovermode: "x unified" }, INTERACTIVE_CONFIG);
}

// Plot the mean of `line` over seeds as a closed polar curve.
function plotPolar(element, line) {
  const { angles, mean } = summarizeBins(line.angles, line.rows);
  const validMeans = mean.filter((value) => !Number.isNaN(value));
  const trace = { type: "scatterpolar", mode: "lines", theta: [...angles, angles[0]], r: [...mean, mean[0]], line: { color: line.color, width: 1.5 }, hovertemplate: "%{theta}: %{r:.4f}<extra></extra>" };
  const [low, high] = [Math.min(...validMeans), Math.max(...validMeans)];
  const radialaxis = { range: [low - 0.5 * (high - low), high + 0.1 * (high - low)], nticks: 4, angle: 22, tickangle: 22 };
  Plotly.newPlot(element, [trace], { font: FONT, margin: { l: 30, r: 30, t: 24, b: 24 }, polar: { radialaxis }, dragmode: false }, INTERACTIVE_CONFIG);
}

// Plot the loss per step of each [angle, base64 values] entry in `losses`, highlighting `selectedEntry`.
function plotLosses(element, losses, selectedEntry) {
  const traces = [...losses.filter((entry) => entry !== selectedEntry), selectedEntry].map(([angle, base64], index) => {
    const y = [...decodeFloats(base64)];
    const line = index === losses.length - 1 ? { color: "#0072b2", width: 2 } : { color: "#d5d5d5", width: 1 };
    return { x: y.map((_, step) => step + 1), y, mode: y.length > 1 ? "lines" : "markers", line, hovertemplate: `${angle}°, step %{x}: %{y:.4f}<extra></extra>` };
  });
  const axes = { xaxis: { title: { text: "Step" }, zeroline: false }, yaxis: { title: { text: "Loss" }, zeroline: false } };
  Plotly.react(element, traces, { ...axes, font: FONT, showlegend: false, margin: { l: 52, r: 18, t: 8, b: 40 } }, INTERACTIVE_CONFIG);
}
