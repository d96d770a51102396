"use strict";
// Names reach the page through textContent only, and never through Plotly, which reads markup in them.
const byId = (id) => document.getElementById(id);
const allSeries = JSON.parse(byId("slots").textContent);
const plot = byId("plot");
const sheet = new Image();
let series, hidden, shown;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function fillSelect(select, names) {
  const chosen = Math.max(0, names.indexOf(select.value));
  select.replaceChildren(...names.map((name) => element("option", { textContent: name })));
  select.selectedIndex = chosen;
}

function chooseSeries() {
  series = allSeries[byId("series").selectedIndex];
  if (series.sheet) sheet.src = series.sheet.uri;
  byId("picture").style.display = series.sheet ? "" : "none";
  byId("least-iou").parentElement.style.display = series.iou ? "" : "none";
  hidden = series.labels.map(() => new Set());
  fillSelect(byId("colouring"), [...series.labels.map((label) => label.name), ...(series.iou ? ["IoU"] : [])]);
  byId("filters").replaceChildren(...series.labels.map(filterRow));
  return draw();
}

function filterRow(label, place) {
  const boxes = label.values.map((value, code) => {
    const box = element("input", { type: "checkbox", checked: true });
    box.onchange = () => {
      hidden[place][box.checked ? "delete" : "add"](code);
      draw();
    };
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = label.colours[code];
    return element("label", {}, box, swatch, value);
  });
  return element("fieldset", {}, element("legend", { textContent: label.name }), ...boxes);
}

function paddedRange(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  return [low - 0.03 * (high - low), high + 0.03 * (high - low)];
}

function draw() {
  const leastIou = Number(byId("least-iou").value);
  const passes = (row) =>
    (!series.iou || series.iou[row] >= leastIou) && series.labels.every((label, place) => !hidden[place].has(label.codes[row]));
  shown = [...series.x.keys()].filter(passes);
  const pick = (values) => shown.map((row) => values[row]);

  const place = byId("colouring").selectedIndex;
  const label = series.labels[place];
  const colour = label
    ? { color: pick(label.codes).map((code) => label.colours[code]) }
    : { color: pick(series.iou), colorscale: "Cividis", cmin: 0, cmax: 1, showscale: true, colorbar: { thickness: 10 } };
  [...byId("filters").children].forEach((row, index) =>
    row.querySelectorAll(".swatch").forEach((swatch) => (swatch.style.display = index === place ? "" : "none")));
  byId("least-iou-value").textContent = leastIou.toFixed(2);
  byId("count").textContent = `${shown.length} of ${series.x.length} slots`;

  const trace = { type: "scatter", mode: "markers", x: pick(series.x), y: pick(series.y), hoverinfo: "none", marker: { size: 5, ...colour } };
  const layout = {
    xaxis: { visible: false, range: paddedRange(series.x) },
    yaxis: { visible: false, range: paddedRange(series.y), scaleanchor: "x" },
    margin: { l: 0, r: 0, t: 0, b: 0 },
    hovermode: "closest",
    uirevision: `series ${byId("series").selectedIndex}`,
  };
  return Plotly.react(plot, [trace], layout, { displayModeBar: false, responsive: true, doubleClick: "reset" });
}

function showSlot(event) {
  const row = shown[event.points[0].pointIndex];
  if (series.sheet) {
    const { across, width, height } = series.sheet;
    const canvas = Object.assign(byId("picture"), { width, height });
    canvas.getContext("2d").drawImage(sheet, -(row % across) * width, -Math.floor(row / across) * height);
  }
  const lines = series.labels.map((label) => `${label.name}: ${label.values[label.codes[row]]}`);
  if (series.iou) lines.push(`IoU: ${series.iou[row]}`);
  byId("details").textContent = [`image ${series.image[row]}, slot ${series.slot[row]}`, ...lines].join("\n");
}

fillSelect(byId("series"), allSeries.map((each) => each.label));
byId("series").onchange = chooseSeries;
byId("colouring").onchange = draw;
byId("least-iou").oninput = draw;
chooseSeries().then(() => plot.on("plotly_hover", showSlot));
