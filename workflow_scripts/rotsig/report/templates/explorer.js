// The interactive grids of curves, and the dialog that shows one panel in detail.
// `grid` is the output of serialize_grid in explorer.py.
const dialog = document.getElementById("cell");
const queryDialog = (selector) => dialog.querySelector(selector);
const THUMBNAIL_POINT_COUNT = 90;

function appendElement(parent, tagName, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tagName), { textContent: text }));
}

// Replace the contents of the <dl> element `list` with the [term, description] pairs in `entries`.
function renderDescriptionList(list, entries) {
  list.replaceChildren();
  for (const [term, description] of entries) [appendElement(list, "dt", term), appendElement(list, "dd", description)];
}

// Replace the contents of `legend` with one entry per distinct title in `lines`.
function renderLegend(legend, lines) {
  legend.replaceChildren();
  const dashArrays = { "-": "", "--": "7 4", ":": "2 3", "-.": "7 3 2 3" };
  for (const line of new Map(lines.map((line) => [line.title, line])).values()) {
    const entry = appendElement(legend, "span");
    entry.innerHTML = '<svg viewBox="0 0 30 8"><path d="M0 4h30" stroke-width="2"/></svg>';
    entry.querySelector("path").setAttribute("stroke", line.color);
    entry.querySelector("path").setAttribute("stroke-dasharray", dashArrays[line.linestyle]);
    entry.append(line.title);
  }
  if (lines.some((line) => line.failedAngles.length)) appendElement(legend, "span", "✕ A run failed, and is left out");
}

const findNearestIndex = (values, target) => values.reduce((bestIndex, value, i) => (Math.abs(value - target) < Math.abs(values[bestIndex] - target) ? i : bestIndex), 0);
const computeSeedMean = (line, angleIndex) => summarizeBins([0], line.rows.map((row) => [row[angleIndex]])).mean[0];

// Return the lines of `panel` for a metric. `angles` and `rows` are decoded on first use and cached.
function getLines(grid, panel, metricName) {
  return (panel.traces[metricName] ?? []).map((line) => {
    if (!line.rows) {
      const [angles, values] = [grid.axes[line.axisIndex], decodeFloats(line.values)];
      const rows = Array.from({ length: values.length / angles.length }, (_, i) => values.subarray(i * angles.length, (i + 1) * angles.length));
      Object.assign(line, { angles, rows });
    }
    return line;
  });
}

// Show one metric of `panel` in the dialog, opening the dialog if necessary.
function showPanelDialog(grid, panel, metricName) {
  const [metricSelect, angleSlider] = [queryDialog("select"), queryDialog("input")];
  const metric = grid.metrics.find(({ name }) => name === metricName);
  const lines = getLines(grid, panel, metricName);
  const { angles } = lines[0];
  queryDialog("h3").textContent = panel.name;
  queryDialog(".description").textContent = metric.description;
  metricSelect.replaceChildren(...grid.metrics.filter(({ name }) => panel.traces[name]).map((candidate) => new Option(candidate.title, candidate.name, false, candidate === metric)));
  metricSelect.onchange = () => showPanelDialog(grid, panel, metricSelect.value);
  renderLegend(queryDialog(".legend"), lines);
  renderDescriptionList(queryDialog(".panel-details"), panel.details);
  // The polar chart needs angles that cover the circle, and at least one value.
  const showPolar = angles.length > 4 && angles[0] + 360 - angles.at(-1) <= 90 && lines[0].rows.some((row) => row.some(Number.isFinite));
  queryDialog(".polar").parentNode.hidden = !showPolar;
  queryDialog(".losses").parentNode.hidden = !panel.losses.length;
  angleSlider.max = angles.length - 1;
  if (!dialog.open) [angleSlider.value] = [0, dialog.showModal()];

  angleSlider.oninput = () => {
    const selectedAngle = angles[angleSlider.value];
    angleSlider.ariaValueText = queryDialog("output").textContent = `${selectedAngle}°`;
    renderDescriptionList(queryDialog(".values"), lines.flatMap((line) => {
      const index = findNearestIndex(line.angles, selectedAngle);
      const title = line.angles[index] === selectedAngle ? line.title : `${line.title}, at ${line.angles[index]}°`;
      const listedSeeds = line.kind === "main" && line.seeds.length > 1 ? line.seeds : [];
      return [[title, formatValue(computeSeedMean(line, index))], ...listedSeeds.map((seed, row) => [`· seed ${seed}`, formatValue(line.rows[row][index])])];
    }));
    Plotly.relayout(queryDialog(".lines"), { shapes: [{ type: "line", x0: selectedAngle, x1: selectedAngle, yref: "paper", y0: 0, y1: 1, line: { color: "#999", width: 1 } }] });
    if (panel.losses.length) {
      const selectedEntry = panel.losses[findNearestIndex(panel.losses.map(([angle]) => angle), selectedAngle)];
      queryDialog(".losses").previousElementSibling.textContent = `Pretraining loss by step at ${selectedEntry[0]}°; other angles are grey`;
      plotLosses(queryDialog(".losses"), panel.losses, selectedEntry);
    }
  };
  plotLines(queryDialog(".lines"), lines, grid.angleLimits, metric.title).then((chart) => {
    chart.on("plotly_click", ({ points }) => [(angleSlider.value = findNearestIndex(angles, points[0].x)), angleSlider.oninput()]);
    angleSlider.oninput();
  });
  if (showPolar) plotPolar(queryDialog(".polar"), lines[0]);
}

// Parse the grid embedded in the element `explorer`, attach its event listeners and render it.
function initializeExplorer(explorer) {
  const grid = JSON.parse(explorer.querySelector("script").textContent);
  const [metricSelect, controlsCheckbox] = [explorer.querySelector("select"), explorer.querySelector("input")];
  const cells = [...explorer.querySelectorAll(".cell")];
  const getPanel = (cell) => grid.panels[cell.dataset.panel];
  const isLineEnabled = (line) => controlsCheckbox.checked || line.kind !== "control";
  const getEnabledLines = (cell) => getLines(grid, getPanel(cell), metricSelect.value).filter(isLineEnabled);
  const [visibleCells, renderedCells, yRangeByRow] = [new Set(), new Set(), new Map()];

  // Return the y range that the cells of `row` share. On a cache miss, also update the row's label.
  function resolveYRange(row) {
    if (!yRangeByRow.has(row)) {
      const summaries = [...row.querySelectorAll(".cell")].flatMap(getEnabledLines).map((line) => summarizeBins(line.angles, line.rows, line.angles.length));
      const extrema = summaries.flatMap((summary) => [...summary.low, ...summary.high]).filter(Number.isFinite);
      yRangeByRow.set(row, extrema.length ? [Math.min(...extrema), Math.max(...extrema)] : [0, 1]);
      row.querySelector("small").textContent = extrema.length ? `values from ${yRangeByRow.get(row).map((limit) => +limit.toPrecision(2)).join(" to ")}` : "no values";
    }
    return yRangeByRow.get(row);
  }

  function renderCell(cell) {
    const plot = cell.querySelector(".plot");
    const showLabels = plot.clientWidth > 140;
    cell.margin = showLabels ? { l: 34, r: 12, t: 3, b: 20 } : { l: 1, r: 1, t: 1, b: 1 };
    const layout = { ...buildAngleLayout(grid.angleLimits, cell.margin, showLabels), width: plot.clientWidth, height: plot.clientHeight };
    layout.yaxis.range = padRange(resolveYRange(cell.closest(".row")), 0.06);
    const maxPoints = showLabels ? 4 * THUMBNAIL_POINT_COUNT : THUMBNAIL_POINT_COUNT;
    Plotly.newPlot(plot, getEnabledLines(cell).toReversed().flatMap((line) => buildLineTraces(line, maxPoints)), layout, { staticPlot: true });
    renderedCells.add(cell);
  }

  // Render only the visible cells, 60 ms at a time, so that a grid of hundreds stays responsive.
  function renderPendingCells() {
    const deadline = performance.now() + 60;
    const pendingCells = [...visibleCells].filter((cell) => !renderedCells.has(cell));
    while (pendingCells.length && performance.now() < deadline) renderCell(pendingCells.shift());
    explorer.ariaBusy = pendingCells.length > 0;
    if (pendingCells.length) setTimeout(renderPendingCells);
  }

  // Apply the selected metric and the controls checkbox, and invalidate every rendered cell.
  function renderGrid() {
    const lines = grid.panels.flatMap((panel) => panel.traces[metricSelect.value] ?? []);
    controlsCheckbox.parentNode.hidden = !lines.some((line) => line.kind === "control");
    explorer.querySelector(".description").textContent = grid.metrics[metricSelect.selectedIndex].description;
    renderLegend(explorer.querySelector(".legend"), lines.filter(isLineEnabled));
    for (const cell of cells) cell.hidden = !getPanel(cell).traces[metricSelect.value];
    for (const row of explorer.querySelectorAll(".row")) row.hidden = !row.querySelector(".cell:not([hidden])");
    explorer.classList.toggle("first-metric", metricSelect.selectedIndex === 0);
    renderedCells.clear();
    yRangeByRow.clear();
    renderPendingCells();
  }

  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) isIntersecting ? visibleCells.add(target) : visibleCells.delete(target);
    renderPendingCells();
  }, { rootMargin: "300px" });
  for (const cell of cells) {
    observer.observe(cell);
    cell.addEventListener("click", () => showPanelDialog(grid, getPanel(cell), metricSelect.value));
    cell.addEventListener("pointermove", (event) => {
      if (!renderedCells.has(cell)) return;
      const bounds = cell.querySelector(".plot").getBoundingClientRect();
      const { l: leftMargin, r: rightMargin } = cell.margin;
      const [minAngle, maxAngle] = padRange(grid.angleLimits, 0.03);
      const [line] = getEnabledLines(cell);
      const pointerAngle = minAngle + ((maxAngle - minAngle) * (event.clientX - bounds.left - leftMargin)) / (bounds.width - leftMargin - rightMargin);
      const index = findNearestIndex(line.angles, pointerAngle);
      cell.querySelector("output").textContent = `${line.angles[index]}°: ${formatValue(computeSeedMean(line, index))}`;
    });
  }
  metricSelect.onchange = controlsCheckbox.onchange = renderGrid;
  let renderedWidth = explorer.clientWidth;
  addEventListener("resize", () => renderedWidth !== explorer.clientWidth && [(renderedWidth = explorer.clientWidth), renderGrid()]);
  addEventListener("beforeprint", () => cells.filter((cell) => !cell.hidden && !renderedCells.has(cell)).forEach(renderCell));
  renderGrid();
}

document.querySelectorAll(".explorer").forEach(initializeExplorer);
