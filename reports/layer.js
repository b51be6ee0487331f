// One layer: its facts, and its replay against what the target gave.
{
  const [WIDTH, HEIGHT] = [300, 130];

  function figure(title, [left, right], ...marks) {
    const axis = [
      make("path", { class: "grid", d: `M0 ${HEIGHT}H${WIDTH}` }),
      make("text", { x: 0, y: HEIGHT + 15 }, left),
      make("text", { x: WIDTH, y: HEIGHT + 15, "text-anchor": "end" }, right),
    ];
    return make("figure", {}, make("figcaption", {}, title), make("svg", { viewBox: `-3 -3 ${WIDTH + 6} ${HEIGHT + 22}`, role: "img", "aria-label": title }, axis, ...marks));
  }

  // The outline of a bar chart, in which a bar of `top` has the full height.
  function stairs(heights, top) {
    const steps = heights.map((height, i) => {
      const share = Math.min(height / top || 0, 1);
      return `V${HEIGHT * (1 - share)}H${(WIDTH * (i + 1)) / heights.length}`;
    });
    return `M0 ${HEIGHT}${steps.join("")}V${HEIGHT}`;
  }

  function figures({ detail, shape = [] }) {
    const [low, high] = detail.range.map(Number);
    const ends = [shown(low), shown(high)];
    const counts = detail.histograms.map((side) => side.map(Math.log1p));
    const top = Math.max(...counts.flat());
    const share = (x) => Math.min(Math.max((Number(x) - low) / (high - low || 1), 0), 1) || 0;
    let dots = "";
    for (let i = 0; i < detail.pairs.length; i += 2) {
      const [reference, target] = detail.pairs.slice(i, i + 2);
      dots += `M${WIDTH * share(reference)} ${HEIGHT * (1 - share(target))}h0`;
    }
    const errors = detail.by_channel.map(Number);
    const largest = Math.max(0, ...errors.filter(Number.isFinite));
    const [across, down] = [WIDTH / detail.heat[0].length, HEIGHT / detail.heat.length];
    const cells = detail.heat.flatMap((line, y) => [...line].map((digit, x) => (digit === "0" ? null : make("rect", { class: "cell", x: x * across, y: y * down, width: across, height: down, opacity: digit / 9 }))));
    return [
      figure("Values: reference filled, target outlined (log count)", ends, make("path", { class: "area", d: stairs(counts[0], top) }), make("path", { class: "total", d: stairs(counts[1], top) })),
      figure("Target (up) against reference (across)", ends, make("path", { class: "grid", d: `M0 ${HEIGHT}L${WIDTH} 0` }), make("path", { class: "own", d: dots })),
      figure(`Largest error by channel, up to ${shown(Math.max(...errors))}`, ["0", `${(shape[detail.channel_axis] ?? 1) - 1} on axis ${detail.channel_axis}`], make("path", { class: "area error", d: stairs(errors, largest) })),
      figure("Largest error over the last two axes", ["0", `${shape.at(-2) ?? 1} × ${shape.at(-1) ?? 1}`], make("path", { class: "grid", d: `M0 ${HEIGHT}V0H${WIDTH}V${HEIGHT}` }), cells),
    ];
  }

  function worst({ detail }) {
    const line = (tag, ...cells) => make("tr", {}, cells.map((cell) => make(tag, {}, cell)));
    const rows = detail.worst.map(({ index, reference, target }) => line("td", `[${index}]`, shown(reference, "value"), shown(target, "value"), shown(target - reference)));
    return rows.length ? make("table", { class: "numbers" }, line("th", "Worst elements", "Reference", "Target", "Error"), rows) : null;
  }

  const percent = (x) => `${shown(100 * x)}%`;

  function encoding(code) {
    let text = `${code.type}, scale ${shown(code.scale)}`;
    if (code.scales > 1) text += ` (first of ${code.scales})`;
    text += `, zero point ${code.zero_point}`;
    if (code.clipped !== null) text += `; ${percent(code.clipped)} clipped`;
    return text;
  }

  function show(row) {
    const layer = layers[row];
    const code = layer.detail?.encoding;
    const error = (name) => layer[name] && `${shown(score(layer, name, "sqnr_db"), "sqnr_db")} dB, cosine ${shown(score(layer, name, "cosine"), "cosine")}, max abs ${shown(score(layer, name, "max_abs"))}`;
    byId("layer").replaceChildren(
      make("h3", {}, layer.name),
      facts([
        ["status", status(layer) + (layer.note ? `: ${layer.note}` : "")],
        ...(row === data.culprit ? [] : (layer.finding ?? [])), // The culprit's is at the top of the page.
        ["result", `${layer.tensor} [${layer.shape ?? ""}], by ${layer.op ?? "an unknown operator"}`],
        ["attributes", Object.entries(layer.attributes ?? {}).map(([key, value]) => `${key}=${value}`).join("  ")],
        ["source", layer.source],
        ["own error", error("own")],
        ["total error", error("total")],
        ["encoding", code && encoding(code)],
        ["loss", Object.entries(layer.loss ?? {}).map(([part, share]) => `${part} ${percent(share)}`).join(", ")],
      ]),
    );
    if (layer.detail) {
      const about = `The reference here is this layer recomputed from the target's own inputs${layer.detail.sampled ? ", on a sample of the elements" : ""}.`;
      byId("layer").append(make("div", { class: "figures" }, figures(layer)), worst(layer) ?? "", make("p", { class: "aside" }, about));
    }
    openAt(row);
  }

  function nearestToItsLimit() {
    let best = 0;
    layers.forEach((layer, row) => {
      if (Number(layer.used) > Number(layers[best].used)) best = row;
    });
    return best;
  }

  function follow() {
    const row = Number(/^#layer-(\d+)$/.exec(location.hash)?.[1]) - 1;
    if (!layers[row]) return false;
    show(row);
    byId("layer").focus();
    return true;
  }

  addEventListener("hashchange", follow);
  if (!follow()) show(data.culprit ?? nearestToItsLimit());
}
