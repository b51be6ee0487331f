// What the parts of the page share. Names reach the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const layers = data.layers;
const byId = (id) => document.getElementById(id);
const SVG = new Set(["svg", "path", "rect", "circle", "text"]);
const [LEAST_PLAIN, MOST_PLAIN] = [1e-3, 1e7]; // Numbers beyond these are shown with an exponent.
const MARKS = { ok: "", remark: "·", underflow: "△", overflow: "△", unchecked: "?", inherited: "↳" };

function make(tag, attributes = {}, ...children) {
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  element.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return element;
}

// 0 for a healthy layer, 1 for one that is in doubt, 2 for a finding.
function severity(layer) {
  if (layer.status === "ok") return 0;
  return layer.status in MARKS ? 1 : 2;
}

const status = (layer) => `${MARKS[layer.status] ?? "✖"} ${layer.status}`.trim();

function score(layer, error, metric) {
  const value = layer[error]?.[data.metrics.findIndex(([name]) => name === metric)];
  return value === undefined ? undefined : Number(value);
}

function shown(value, metric) {
  if (value === undefined || value === null) return "–";
  if (metric === "sqnr_db") return value === Infinity ? "exact" : value.toFixed(1);
  if (metric === "cosine") return value.toFixed(6);
  const rounded = Number(Number(value).toPrecision(metric === "value" ? 8 : 3));
  const size = Math.abs(rounded);
  const needsExponent = size > 0 && (size < LEAST_PLAIN || size >= MOST_PLAIN);
  return needsExponent ? rounded.toExponential() : String(rounded);
}

const facts = (lines) => make("dl", {}, lines.filter(([, text]) => text).flatMap(([label, text]) => [make("dt", {}, label), make("dd", {}, text)]));
const link = (row, text) => make("a", { href: `#layer-${row + 1}` }, text);

document.documentElement.classList.add("scripted");
byId("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText(data.markdown);
    byId("copied").textContent = "Copied";
  } catch {
    const text = make("textarea", { rows: 8, readonly: "", "aria-label": "The summary as Markdown" }, data.markdown);
    byId("copied").replaceChildren("Copy it from here:", text);
    text.select();
  }
};
