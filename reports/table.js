// The table of layers. It shows a page at a time, so that ten thousand stay quick.
{
  const PAGE = 25;
  let sorting = null;
  let limit = PAGE;
  const metric = () => byId("metric").value;
  const badness = (error) => (layer) => {
    const value = score(layer, error, metric());
    const higherIsBetter = data.metrics.find(([name]) => name === metric())[1];
    if (value === undefined) return Infinity;
    if (Number.isNaN(value)) return -Infinity;
    return higherIsBetter ? value : -value;
  };
  // Each has a title, what its cells show, and the key that it is sorted by.
  const columns = () => [
    ["#", (_, row) => String(row + 1), (_, row) => row],
    ["Layer", (layer, row) => link(row, layer.name), (layer) => layer.name],
    ["Operator", (layer) => layer.op ?? "", (layer) => layer.op ?? ""],
    ["Status", status, (layer) => -severity(layer)],
    ["× allowed", (layer) => shown(layer.used), (layer) => -Number(layer.used ?? -1)],
    ...["own", "total"].map((error) => [`${error} ${metric()}`, (layer) => shown(score(layer, error, metric()), metric()), badness(error)]),
  ];

  function order(a, b) {
    for (const [i, key] of a.keys.entries()) {
      if (key < b.keys[i]) return -1;
      if (key > b.keys[i]) return 1;
    }
    return 0;
  }

  function draw() {
    const wanted = byId("search").value.toLowerCase();
    const least = Number(byId("filter").value);
    const all = columns();
    const own = badness(layers.some((layer) => layer.own) ? "own" : "total");
    const keys = sorting ? [all[sorting.column][2]] : [(layer) => -severity(layer), own];
    const rows = layers
      .map((layer, row) => ({ layer, row, keys: keys.map((key) => key(layer, row)) }))
      .filter(({ layer }) => severity(layer) >= least && [layer.name, layer.op, layer.tensor, layer.source].join("\n").toLowerCase().includes(wanted));
    rows.sort((a, b) => (sorting?.reversed ? order(b, a) : order(a, b)));
    const heading = ([title], column) => {
      const sort = () => {
        sorting = { column, reversed: sorting?.column === column && !sorting.reversed };
        draw();
        byId("table").querySelectorAll("th button")[column].focus();
      };
      const state = sorting?.column === column ? { "aria-sort": sorting.reversed ? "descending" : "ascending" } : {};
      return make("th", { scope: "col", ...state }, make("button", { onclick: sort }, title));
    };
    const line = ({ layer, row }) => make("tr", { class: `severity-${severity(layer)}` }, all.map(([, cell]) => make("td", {}, cell(layer, row))));
    byId("table").replaceChildren(make("thead", {}, make("tr", {}, all.map(heading))), make("tbody", {}, rows.slice(0, limit).map(line)));
    byId("count").textContent = `${Math.min(limit, rows.length)} of ${rows.length} layers`;
    byId("more").hidden = rows.length <= limit;
  }

  byId("metric").append(...data.metrics.map(([name]) => make("option", name === "sqnr_db" ? { selected: "" } : {}, name)));
  for (const id of ["search", "filter", "metric"]) byId(id).oninput = draw;
  byId("more").onclick = () => {
    limit *= 4;
    draw();
  };
  draw();
}
