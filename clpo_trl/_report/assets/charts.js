// Draws each figure that Python described, keeps it as wide as its card, and saves it.

const CONFIG = {
  displaylogo: false,
  // Listed in full, since Plotly's own set may hold a button that uploads the chart.
  modeBarButtons: [["resetScale2d"]],
  showTips: false,
};
const SAVED = { width: 640, pngScale: 3, font: { family: "Helvetica, Arial, sans-serif", size: 14, color: "#000" } };

const view = document.getElementById("view");
const singleRuns = document.getElementById("single-runs");
const views = { setups: view.cloneNode(true), runs: document.getElementById("single-view")?.content };
let shownView = null;
let figures = {};

const resizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const width = Math.floor(contentRect.width);
    if (width > 0 && width !== target.layout?.width && !matchMedia("print").matches) Plotly.relayout(target, { width });
  }
});

// What the reader has opened stays open, and what is nearest the top of the window stays where it is.
function inPlace(change) {
  const top = (element) => element.getBoundingClientRect().top;
  const marks = [...document.querySelectorAll("main :is(section, figure, table)")].filter((one) => one.checkVisibility());
  const places = marks.map((one) => [one.id, top(one)]).sort((a, b) => Math.abs(a[1] - 100) - Math.abs(b[1] - 100));
  const scrolled = scrollY > 0;
  change();
  for (const details of view.querySelectorAll("details")) {
    details.open ||= places.some(([id]) => id === details.querySelector("table").id);
  }
  const [id, before] = places.find(([id]) => document.getElementById(id)) ?? [];
  if (id && scrolled) scrollBy(0, top(document.getElementById(id)) - before);
}

async function showView(name) {
  if (name === shownView) return;
  document.body.dataset.charts = "drawing";
  if (shownView || name === "runs") {
    resizer.disconnect();
    for (const plot of view.querySelectorAll(".plot")) Plotly.purge(plot);
    inPlace(() => view.replaceChildren(...views[name].cloneNode(true).childNodes));
  }
  shownView = name;
  updateLinks();
  const its = (figures = JSON.parse(document.getElementById(name === "runs" ? "single-figures" : "figures").textContent));
  for (const plot of view.querySelectorAll(".plot")) {
    const { data, layout } = structuredClone(its[plot.id]);
    await Plotly.newPlot(plot, data, { ...layout, width: plot.clientWidth }, CONFIG);
    resizer.observe(plot);
    await new Promise((resolve) => setTimeout(resolve)); // let the page paint and scroll between charts
    if (its !== figures) return; // the reader has asked for the other view since
  }
  document.body.dataset.charts = "ready";
}

// As the reader has zoomed it, with the title and the legend that the page keeps outside the plot.
async function save(plot, format) {
  const { data, layout, title, caption } = structuredClone(figures[plot.id]);
  const isZoomed = String(plot.layout.xaxis.range) !== String(layout.xaxis.range);
  for (const axis of ["xaxis", "yaxis"]) if (!plot.layout[axis].autorange) layout[axis].range = [...plot.layout[axis].range];
  if (data[0]?.type === "bar" && !isZoomed) {
    const longest = Math.max(...data.flatMap((trace) => trace.x)); // its label needs less of a wider plot
    layout.xaxis.range = [0, longest + 0.35 * Math.max(layout.xaxis.range[1] - longest, longest / 2)];
  }
  const lines = (text) => text.split("<br>").length;
  const legend = data.filter((trace) => trace.showlegend !== false).reduce((sum, { name }) => sum + 8 + 18 * lines(name), 0);
  const top = 30 + 22 * lines(title) + 16 * lines(caption);
  const height = top + Math.max(layout.height + 110, legend + 80);
  Object.assign(layout, {
    title: { text: title, subtitle: { text: caption, font: { size: 12 } }, font: { size: 17 }, x: 0.5, y: 1 - 22 / height },
    font: SAVED.font,
    margin: { ...layout.margin, t: top },
    showlegend: true,
    legend: { traceorder: "normal" },
  });
  const letters = Math.max(0, ...data.flatMap(({ name }) => name.split("<br>").map((line) => line.length)));
  const size = { width: SAVED.width + 8 * letters, height, scale: format === "png" ? SAVED.pngScale : 1 };
  await Plotly.downloadImage({ data, layout }, { ...size, format, filename: plot.id.replace("chart-", "") });
}

view.addEventListener("click", ({ target }) => {
  if (target.dataset.format) save(target.closest("figure").querySelector(".plot"), target.dataset.format);
});

// Paper is narrower than the screen, and there is no time to draw again. With a viewBox each chart shrinks to fit.
addEventListener("beforeprint", () => {
  for (const svg of view.querySelectorAll("svg.main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
  for (const details of view.querySelectorAll("details")) details.open = true;
});
addEventListener("afterprint", () => {
  for (const svg of view.querySelectorAll("svg.main-svg")) svg.removeAttribute("viewBox");
});

singleRuns?.addEventListener("change", () => {
  remember({ single: singleRuns.checked && 1 });
  showView(singleRuns.checked ? "runs" : "setups");
});

followLinks((state) => {
  if (singleRuns) singleRuns.checked = state.has("single");
  showView(singleRuns?.checked ? "runs" : "setups");
});
